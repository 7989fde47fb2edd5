// What the audio thread and the worker agree on.

export const SAMPLE_RATE = 16000;

/** The audio thread hands over the microphone's samples in ticks of 10 ms, and each tick asks for playback. */
export const TICK_SAMPLES = 160;
