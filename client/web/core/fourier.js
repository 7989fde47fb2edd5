export const hann = (size) => Float32Array.from({ length: size }, (_, at) => Math.sin((Math.PI * at) / size) ** 2);

/** Makes a radix-2 transform of this size, which works in place. */
export function makeFft(size) {
  const turns = (part) => Float32Array.from({ length: size / 2 }, (_, step) => part((-2 * Math.PI * step) / size));
  const [cosines, sines, mirrors] = [turns(Math.cos), turns(Math.sin), new Uint32Array(size)];
  for (let index = 1; index < size; index++) mirrors[index] = (mirrors[index >> 1] >> 1) | ((index & 1) * (size >> 1));

  function reorder(part) {
    for (let index = 0; index < size; index++) {
      const mirror = mirrors[index];
      if (index >= mirror) continue;
      const value = part[index];
      part[index] = part[mirror];
      part[mirror] = value;
    }
  }

  return (real, imaginary) => {
    reorder(real);
    reorder(imaginary);
    for (let half = 1, stride = size >> 1; half < size; half *= 2, stride >>= 1) {
      for (let start = 0; start < size; start += 2 * half) {
        for (let low = start, high = start + half, turn = 0; low < start + half; low++, high++, turn += stride) {
          const turnedReal = real[high] * cosines[turn] - imaginary[high] * sines[turn];
          const turnedImaginary = real[high] * sines[turn] + imaginary[high] * cosines[turn];
          real[high] = real[low] - turnedReal;
          imaginary[high] = imaginary[low] - turnedImaginary;
          real[low] += turnedReal;
          imaginary[low] += turnedImaginary;
        }
      }
    }
  };
}
