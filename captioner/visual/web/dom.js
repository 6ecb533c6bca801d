// What all the scripts share. Text only ever enters the page as a text node, never as markup.
"use strict";

const find = (selector, root = document) => root.querySelector(selector);
const embedded = (id) => JSON.parse(find(`#${id}`).textContent);
const data = embedded("data");
const shown = embedded("shown"); // which maps, and whether boxes: one choice for all the cards

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Sets custom properties, from which the style sheet draws. */
function styled(element, values) {
  for (const [name, value] of Object.entries(values)) element.style.setProperty(`--${name}`, value);
  return element;
}

const actionButton = (label, onclick) => make("button", { type: "button", onclick }, label);
const wordButton = (word) => make("button", { className: "word" }, make("span", {}, word));
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const percent = (share) => (share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const counted = (number) => number.toLocaleString("en");
const oneLine = (text) => text.replace(/[\p{Cc}\p{Zl}\p{Zp} ]+/gu, " ").trim();

/** Leaves the same text alone, which a screen reader would say again. */
function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const baseName = (path) => path.split(/[\\/]/).at(-1);

/** -1 for the left arrow key, 1 for the right. With a modifier they are the browser's own. */
function arrowStep({ key, altKey, ctrlKey, metaKey }) {
  return altKey || ctrlKey || metaKey ? 0 : ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0);
}

/** Calls `point(true)` as a pointer or the focus arrives, and `point(false)` as it leaves. */
function onPointing(element, point) {
  element.onpointerenter = element.onfocus = element.onclick = () => point(true);
  element.onblur = element.onpointercancel = () => point(false); // cancelled: it was a scroll
  // A finger leaves as it lifts, and would take away what it has just asked for.
  element.onpointerleave = (event) => event.pointerType !== "touch" && point(false);
}
