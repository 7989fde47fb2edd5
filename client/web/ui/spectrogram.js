// A picture of speech: time across, 0 to 8 kHz upwards, and level as colour.

import { hann, makeFft } from "../core/fourier.js";

const [WINDOW, HOP] = [512, 80];
const [FLOOR_DB, RANGE_DB] = [-92, 72];
const PALETTE = [[10, 16, 28], [22, 58, 96], [16, 128, 132], [94, 200, 128], [240, 226, 104], [255, 252, 232]];
const [HANN, fft] = [hann(WINDOW), makeFft(WINDOW)];

/** The level of each bin, in dB against a full-scale sine, of the window around sample `centre`. */
export function spectrum(samples, centre) {
  const real = HANN.map((weight, index) => weight * (samples[centre - WINDOW / 2 + index] ?? 0));
  const imaginary = new Float32Array(WINDOW);
  fft(real, imaginary);
  const level = (part, bin) => 10 * Math.log10((part ** 2 + imaginary[bin] ** 2) / (WINDOW / 4) ** 2 + 1e-20);
  return real.subarray(0, WINDOW / 2).map(level);
}

export function drawSpectrogram(canvas, samples) {
  const [width, height] = [Math.ceil(samples.length / HOP), WINDOW / 2];
  const image = new ImageData(width, height);
  image.data.fill(255);
  for (let column = 0; column < width; column++) {
    spectrum(samples, column * HOP).forEach((level, bin) => {
      const shade = Math.min(0.999, Math.max(0, (level - FLOOR_DB) / RANGE_DB)) * (PALETTE.length - 1);
      const stop = Math.floor(shade);
      const pixel = 4 * ((height - 1 - bin) * width + column);
      for (let channel = 0; channel < 3; channel++) {
        const from = PALETTE[stop][channel];
        image.data[pixel + channel] = from + (PALETTE[stop + 1][channel] - from) * (shade - stop);
      }
    });
  }
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}
