// A photo, lit by a map. It follows overlay.py, so the page and the figure agree.
// Brightness carries the weights, so reading a map needs no sense of colour.
"use strict";

const SHADE = [14, 17, 28], GLOW = [255, 244, 200], EDGE_COLOUR = [255, 210, 63];
const BLUR = 0.65, COARSE = 7; // cells. A finer grid gets more, or its cells would show as specks
const EDGE = 0.65; // a line runs round what is lit more than this
const SURE = 0.25; // a map gets full contrast once this share of its weight lies above the even level
const FAINT = 0.25; // a map with nothing darker than this is too even for a line

const isOneCell = (weights) => weights.filter((weight) => weight > 0).length === 1;

/** Each pixel's share of each cell along one axis: a Gaussian, or its own cell alone. */
function spread(pixels, cells, blur) {
  return Array.from({ length: pixels }, (_, pixel) => {
    const centre = clamp(((pixel + 0.5) * cells) / pixels, 0.5, cells - 0.5);
    const shares = Float32Array.from({ length: cells }, (_, cell) =>
      blur ? Math.exp(-0.5 * ((centre - cell - 0.5) / blur) ** 2) : cell === Math.floor(centre));
    const total = shares.reduce((sum, share) => sum + share);
    return shares.map((share) => share / total);
  });
}

/** A map at the given size, row by row, from 1 at its peak down to 0 at its least. */
function spotlight(weights, [columns, rows], [width, height]) {
  if (!weights) return new Float32Array(width * height); // a word with no place is all dark
  const blur = isOneCell(weights) ? 0 : BLUR * Math.sqrt(Math.max(COARSE, columns, rows) / COARSE);
  const across = spread(width, columns, blur), values = new Float32Array(width * height);
  let least = Infinity, peak = 0;
  spread(height, rows, blur).forEach((down, y) => {
    const line = new Float32Array(columns);
    weights.forEach((weight, i) => (line[i % columns] += weight * down[Math.floor(i / columns)]));
    for (let x = 0; x < width; x++) {
      let value = 0;
      for (let column = 0; column < columns; column++) value += line[column] * across[x][column];
      values[y * width + x] = value;
      least = Math.min(least, value);
      peak = Math.max(peak, value);
    }
  });
  // A nearly even map is not stretched so far: it stays lit all over.
  const even = weights.reduce((sum, weight) => sum + weight) / weights.length;
  const uneven = weights.reduce((sum, weight) => sum + Math.max(weight - even, 0), 0);
  const slope = Math.min(1, uneven / SURE) / Math.max(peak - least, 1e-9);
  return values.map((value) => 1 - slope * (peak - value));
}

/** A canvas of the photo: dim and grey where the light is 0, bright where it is 1. */
function illuminate(image, light, [width, height]) {
  const canvas = make("canvas", { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0, width, height);
  const picture = context.getImageData(0, 0, width, height), pixels = picture.data;
  const outlined = light.some((value) => value < FAINT);
  for (let i = 0; i < light.length; i++) {
    const across = (i + 1) % width ? light[i + 1] - light[i] : 0;
    const down = i + width < light.length ? light[i + width] - light[i] : 0;
    const pixelsToEdge = Math.abs(light[i] - EDGE) / (Math.sqrt(across ** 2 + down ** 2) + 1e-9);
    const line = outlined ? clamp(1.7 - pixelsToEdge, 0, 1) : 0;
    const grey = (pixels[4 * i] + pixels[4 * i + 1] + pixels[4 * i + 2]) / 3;
    for (let c = 0; c < 3; c++) {
      const dark = 0.3 * grey + SHADE[c], lit = 0.9 * pixels[4 * i + c] + 0.1 * GLOW[c];
      const value = dark + light[i] * (lit - dark);
      pixels[4 * i + c] = value + line * (EDGE_COLOUR[c] - value);
    }
  }
  context.putImageData(picture, 0, 0);
  return canvas;
}
