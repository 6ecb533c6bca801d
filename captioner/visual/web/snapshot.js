// A card's photo as a picture to save. It is read from the screen, so the two cannot differ.
"use strict";

const HALO = "#000a";

/** Draws on `canvas`, which has the lit photo, the marks that lie over `photo`. */
function withMarks(canvas, photo) {
  const context = canvas.getContext("2d"), frame = photo.getBoundingClientRect();
  context.scale(canvas.width / frame.width, canvas.height / frame.height);
  context.translate(-frame.x, -frame.y);
  Object.assign(context, { textAlign: "center", textBaseline: "middle", lineJoin: "round" });

  function stroke(shape, strokeStyle, lineWidth, dashes = []) {
    Object.assign(context, { strokeStyle, lineWidth }).setLineDash(dashes);
    context.stroke(shape);
  }

  for (const line of photo.querySelectorAll("polyline")) {
    const shape = new Path2D(), style = getComputedStyle(line);
    const points = Array.from(line.points, (point) => point.matrixTransform(line.getScreenCTM()));
    for (const { x, y } of points) shape.lineTo(x, y);
    stroke(shape, style.stroke, parseFloat(style.strokeWidth));
  }
  // The names come last, since they lie over every box.
  const marks = [".region, .box, .stop", ".box bdi", ".scale:not([hidden]), .scale:not([hidden]) *"];
  for (const mark of marks.flatMap((selector) => [...photo.querySelectorAll(selector)])) {
    const { x, y, width, height } = mark.getBoundingClientRect(), style = getComputedStyle(mark);
    const shape = new Path2D(), border = parseFloat(style.borderTopWidth);
    const radius = parseFloat(style.borderTopLeftRadius);
    shape.roundRect(x + border / 2, y + border / 2, width - border, height - border, radius);
    context.fillStyle = style.backgroundColor;
    context.fill(shape);
    if (border) {
      stroke(shape, HALO, border + 2);
      stroke(shape, style.borderTopColor, border, style.borderTopStyle === "dashed" ? [6, 4] : []);
    }
    if (mark.childElementCount || !parseFloat(style.fontSize)) continue;
    context.font = `${style.fontWeight} ${style.fontSize} ${style.fontFamily}`;
    context.fillStyle = style.color;
    context.fillText(mark.textContent, x + width / 2, y + height / 2);
  }
  return canvas;
}
