// Going from photo to photo, with two buttons or with the arrow keys.
// A card keeps the arrows while it has the focus or a word, unless Shift is held.
"use strict";

const TYPED_IN = "textarea, select, input:not([type=radio], [type=checkbox])";

/** Puts the buttons in the page's `nav`. `step` gets -1 or 1. Returns what says where one is. */
function photoSteps(step) {
  const stepper = (id, ariaLabel, arrow, by) =>
    Object.assign(actionButton(arrow, () => step(by)), { id, ariaLabel, title: ariaLabel });
  const previous = stepper("previous", "Previous", "←", -1), next = stepper("next", "Next", "→", 1);
  const position = make("span", { id: "position", role: "status" }), nav = find("nav");
  nav.prepend(previous, next, position);

  document.addEventListener("keydown", (event) => {
    if (!arrowStep(event) || event.target.closest(TYPED_IN) || !nav.checkVisibility()) return;
    if (!event.shiftKey) {
      if (event.target.closest(".card")) return;
      const withWord = [...document.querySelectorAll(".card")].find((each) => each.hasWord?.());
      if (withWord) return withWord.stepWord(event);
    }
    event.preventDefault();
    step(arrowStep(event));
  });

  /** `place` is -1 for a photo that is not among the `count` that are listed. */
  return (place, count, hasPrevious = true, hasNext = true) => {
    say(position, place < 0 ? `${counted(count)} listed` : `${counted(place + 1)} of ${counted(count)}`);
    previous.ariaDisabled = !hasPrevious;
    next.ariaDisabled = !hasNext;
  };
}
