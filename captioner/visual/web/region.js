// Choosing a region of a card's photo: by dragging, or with Enter on two opposite corners.
"use strict";

const SMALLEST_DRAG = 10; // pixels a side; anything less is a click

/** Calls `choose([left, top, right, bottom])`, in shares of the photo. */
function choosesRegion(photo, [columns, rows], choose) {
  const draft = make("div", { className: "boxes" }), cursor = find(".cursor", photo);
  cursor.before(draft);
  let anchor = null; // the rectangle that the region grows from: a point, or a cell

  function stretchTo(other) {
    const region = anchor.map((edge, i) => (i < 2 ? Math.min : Math.max)(edge, other[i]));
    draft.replaceChildren(rectangle("region draft", region));
    return region.map((edge) => +edge.toFixed(3));
  }

  function cancel() {
    anchor = null;
    draft.replaceChildren();
  }

  function pointOf({ clientX, clientY }) {
    const { x, y, width, height } = photo.getBoundingClientRect();
    const point = [clamp((clientX - x) / width, 0, 1), clamp((clientY - y) / height, 0, 1)];
    return [...point, ...point];
  }

  /** The stage moves its cursor with the arrow keys, before this file hears of them. */
  function cursorCell() {
    const [x, y] = ["--x", "--y"].map((name) => +cursor.style.getPropertyValue(name));
    return [x / columns, y / rows, (x + 1) / columns, (y + 1) / rows];
  }

  const dragging = (event) => anchor && photo.hasPointerCapture(event.pointerId);
  const on = (type, listener) => photo.addEventListener(type, listener);
  on("pointerdown", (event) => {
    if (event.button || !event.isPrimary) return cancel(); // a second finger is a pinch
    if (event.pointerType !== "mouse" && !photo.closest(".marking")) return; // it may be a scroll
    photo.setPointerCapture(event.pointerId);
    anchor = pointOf(event);
  });
  on("pointermove", (event) => dragging(event) && stretchTo(pointOf(event)));
  on("pointerup", (event) => {
    if (!dragging(event)) return;
    const region = stretchTo(pointOf(event)), [left, top, right, bottom] = region;
    cancel();
    const side = Math.min((right - left) * photo.clientWidth, (bottom - top) * photo.clientHeight);
    if (side >= SMALLEST_DRAG) choose(region);
  });
  on("pointercancel", cancel);
  on("blur", cancel);
  on("keydown", (event) => {
    if (event.key === "Escape") return cancel();
    const marks = event.key === "Enter" && !event.repeat, closes = marks && anchor;
    if (marks) anchor ??= cursorCell();
    const region = anchor && stretchTo(cursorCell());
    if (!closes) return;
    cancel();
    choose(region);
  });
  photo.ariaLabel += " Enter on two opposite corners captions that region, and Escape cancels.";
}
