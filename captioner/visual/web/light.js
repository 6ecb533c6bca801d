// A photo, lit by a map. It follows light.py and painting.py, which also gives it its numbers.
// The grounding comes as small pictures of light, since edges.py has already shaped it.
"use strict";

const PAINT = embedded("paint"), EDGE = PAINT.edge;
const OUTLINE = 2.6; // pixels

const isOneCell = (weights) => weights.filter((weight) => weight > 0).length === 1;

/** For each pixel along one axis, the cells that it takes from, each with its share. */
function spread(pixels, cells, blur) {
  return Array.from({ length: pixels }, (_, pixel) => {
    const centre = clamp(((pixel + 0.5) * cells) / pixels, 0.5, cells - 0.5);
    if (!blur) return { first: Math.floor(centre), shares: Float32Array.of(1) };
    const first = Math.max(0, Math.ceil(centre - 0.5 - 4 * blur));
    const length = Math.min(cells, Math.ceil(centre - 0.5 + 4 * blur)) - first;
    const shares = Float32Array.from({ length }, (_, i) =>
      Math.exp(-0.5 * ((centre - first - i - 0.5) / blur) ** 2));
    const total = shares.reduce((sum, share) => sum + share);
    return { first, shares: shares.map((share) => share / total) };
  });
}

/** Values row by row, at a larger size. Each pass stretches the rows and turns them into columns. */
function enlarged(values, [columns, rows], [width, height], blur = PAINT.soften) {
  function pass(from, cells, lines, pixels) {
    const to = new Float32Array(pixels * lines);
    spread(pixels, cells, blur).forEach(({ first, shares }, pixel) => {
      for (let line = 0; line < lines; line++) {
        let sum = 0;
        for (let i = 0; i < shares.length; i++) sum += shares[i] * from[line * cells + first + i];
        to[pixel * lines + line] = sum;
      }
    });
    return to;
  }
  return pass(pass(values, columns, rows, width), rows, width, height);
}

/** Raw attention at the given size, from 1 at its peak down to 0 at its least. */
function spotlight(weights, grid, size) {
  const blur = PAINT.blur * Math.sqrt(Math.max(PAINT.coarse, ...grid) / PAINT.coarse);
  const values = enlarged(weights, grid, size, isOneCell(weights) ? 0 : blur);
  let least = Infinity, peak = 0;
  for (let i = 0; i < values.length; i++) {
    least = Math.min(least, values[i]);
    peak = Math.max(peak, values[i]);
  }
  // A nearly even map is not stretched so far: it stays lit all over.
  const even = weights.reduce((sum, weight) => sum + weight) / weights.length;
  const uneven = weights.reduce((sum, weight) => sum + Math.max(weight - even, 0), 0);
  const slope = Math.min(1, uneven / PAINT.sure) / Math.max(peak - least, 1e-9);
  return values.map((value) => 1 - slope * (peak - value));
}

/** An image on a new canvas: its context, and its pixels. */
function drawn(image, [width, height]) {
  const context = make("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0, width, height);
  return [context, context.getImageData(0, 0, width, height)];
}

/** A word's grounding at the given size. A word with no place has no image, and is all dark. */
function shapedLight(image, size) {
  if (!image) return new Float32Array(size[0] * size[1]);
  const small = [image.naturalWidth, image.naturalHeight], [, { data }] = drawn(image, small);
  const values = Float32Array.from({ length: data.length / 4 }, (_, i) => data[4 * i] / 255);
  return enlarged(values, small, size);
}

/** What a level of light adds to red, green and blue, and keeps of the colour and of the grey. */
function mixAt(level, style) {
  const rows = PAINT.styles[style], place = level * (rows.length - 1);
  const low = Math.min(Math.floor(place), rows.length - 2);
  return rows[low].map((value, i) => value + (place - low) * (rows[low + 1][i] - value));
}

/** A canvas of the photo in that light. */
function painted(image, light, size, style) {
  const [context, picture] = drawn(image, size), pixels = picture.data, [width] = size;
  const table = Array.from({ length: 256 }, (_, level) => mixAt(level / 255, style));
  const outlined = style === "light" && light.some((value) => value < PAINT.faint);
  for (let i = 0; i < light.length; i++) {
    const across = (i + 1) % width ? light[i + 1] - light[i] : 0;
    const down = i + width < light.length ? light[i + width] - light[i] : 0;
    const pixelsToEdge = Math.abs(light[i] - EDGE) / (Math.sqrt(across ** 2 + down ** 2) + 1e-9);
    const line = outlined ? clamp((OUTLINE + 1) / 2 - pixelsToEdge, 0, 1) : 0;
    const grey = (pixels[4 * i] + pixels[4 * i + 1] + pixels[4 * i + 2]) / 3;
    const mix = table[Math.round(255 * light[i])];
    for (let c = 0; c < 3; c++) {
      const value = mix[c] + mix[3] * pixels[4 * i + c] + mix[4] * grey;
      pixels[4 * i + c] = value + line * (PAINT.edgeColour[c] - value);
    }
  }
  context.putImageData(picture, 0, 0);
  return context.canvas;
}

/** The heatmap's colours, from the least light to the most. */
function heatScale() {
  const steps = PAINT.scale.map((colour) => styled(make("i"), { colour: `rgb(${colour})` }));
  const [least, most] = PAINT.scaleEnds.map((end) => make("span", {}, end));
  return make("div", { className: "scale", hidden: true, ariaHidden: true }, least, ...steps, most);
}
