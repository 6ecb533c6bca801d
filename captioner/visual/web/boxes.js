// Rectangles on a photo: the things that a caption names, and the region that it is of.
// Each is [left, top, right, bottom], in shares of the photo.
"use strict";

function rectangle(className, [left, top, right, bottom], ...children) {
  return styled(make("span", { className }, ...children), { left, top, right, bottom });
}

/** The things to draw: that of one word, or all while no word is chosen. */
function thingsShown(beam, word) {
  return beam.things.filter(({ words }) => shown.boxes && (word === null || words.includes(word)));
}

/** Its name is in the top corner from which there is more room to run. */
function namedBox({ name, box, line }, _, all) {
  const label = styled(make("bdi", {}, name), { line: all.length > 1 ? line : 0 });
  return rectangle(box[0] < 0.6 ? "box" : "box late", box, label);
}
