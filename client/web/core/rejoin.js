// When a caller who has lost the room joins it again, as in streaming/call/rejoin.py.

const FINAL = [1003, 1009, 4000, 4001, 4002, 4003, 4004, 4005, 4007, 4009, 4010, 4012, 4013];

/** Null if the call is over. `chance` is from 0 to 1. */
export const rejoinWaitS = (code, downS, chance) =>
  FINAL.includes(code) ? null : (downS < 30 ? 0.5 : 4) * (0.5 + chance);
