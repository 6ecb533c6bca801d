// The review page's keys. Unless the user asks for letter keys, a letter is only ever text.
"use strict";

/** `inTurn(action)` runs it once the saves before it are done. */
function reviewKeys({ accept, reject, undo, onward, step }, editor, inTurn) {
  const { field } = editor, letterKeys = find("#letters");
  let editing = false; // E was pressed, and waits its turn behind a save

  /** As in a spreadsheet, a letter starts a new text. Anything else goes on from the end. */
  function type(key) {
    if (document.activeElement !== field) {
      const isFresh = /^[\p{L}\p{N}]$/u.test(key);
      if (isFresh) editor.setAside();
      field.focus();
      field.setSelectionRange(isFresh ? 0 : field.value.length, field.value.length);
    }
    // Unlike a change of `value`, these can be undone with Ctrl+Z.
    if (key) document.execCommand(key === "Backspace" ? "delete" : "insertText", false, key);
  }

  function edit() {
    editing = true;
    inTurn(() => type("")).then(() => (editing = false));
  }

  const pickBeside = (by) => () => inTurn(() => editor.pick(Math.max(0, editor.chosen() + by)));
  const keys = { Enter: accept, Delete: reject, ArrowUp: pickBeside(-1), ArrowDown: pickBeside(1) };
  const letters = { a: accept, e: edit, r: reject, s: () => step(1), n: onward, u: undo };
  for (let rank = 0; rank < 9; rank++) letters[rank + 1] = () => inTurn(() => editor.pick(rank));

  function actionFor({ key, target, ctrlKey, metaKey, altKey, shiftKey }) {
    if (ctrlKey || metaKey || altKey) return key.toLowerCase() === "z" && !altKey && !shiftKey && undo;
    if (key === "Enter" && target.closest("button, #done")) return null;
    if (key === " " && target.closest("button, summary, input")) return null;
    if (key.length > 1 && key !== "Backspace") return keys[key];
    return letterKeys.checked && !editing ? letters[key.toLowerCase()] : () => inTurn(() => type(key));
  }

  document.addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.isComposing || event.target.closest(TYPED_IN)) return;
    const action = find("#sheet").checkVisibility() && actionFor(event);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) action(); // a key that is held down must not decide unseen photos
  });
}
