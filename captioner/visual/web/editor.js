// The field that holds a photo's caption, and the captions that can be put in it.
// A draft is `{ text, earlier }`: what is in the field, if it was changed, and typed texts that
// gave way to another. Those stay among the choices, so nothing that was typed is lost.
"use strict";

/** `change(draft, picked)` must show the draft. Enter calls `submit`, and the page keys `step`. */
function captionEditor({ change, submit, step }) {
  const field = make("textarea", { id: "caption", dir: "auto", rows: 2, enterKeyHint: "done" });
  const labels = make("div"), legend = make("legend", { className: "quiet" }, "Captions to choose from");
  const choices = make("fieldset", { id: "choices" }, legend, labels);
  let standing, draft, offers = [];

  const drafted = (text, earlier) => ({ text: text === standing ? undefined : text, earlier });
  const chosen = () => offers.findIndex(({ text }) => text === field.value);

  /** The draft's earlier texts, and the field's own if it is not among the choices. */
  function typed() {
    const isNew = field.value.trim() && chosen() < 0;
    return isNew ? [...(draft.earlier ?? []), field.value] : draft.earlier;
  }

  function pick(rank) {
    if (offers[rank]) change(drafted(offers[rank].text, typed()), true);
  }

  /** Puts a typed text among the choices, before something else takes its place. */
  const setAside = () => change({ ...draft, earlier: typed() }, false);

  function choice({ text, from }, rank) {
    const radio = make("input", { type: "radio", name: "choice", value: text, onclick: () => pick(rank) });
    const source = make("small", { className: "quiet" }, from ?? "");
    return make("label", {}, radio, make("span", { dir: "auto" }, text), source);
  }

  /** `caption` stands while the draft has no text. An offer is a `text`, and whom it is `from`. */
  function show(caption, given, newDraft = {}) {
    [standing, draft] = [caption, newDraft];
    const value = draft.text ?? standing, hadFocus = choices.matches(":focus-within");
    if (field.value !== value) field.value = value;
    const all = [...given, ...(draft.earlier ?? []).map((text) => ({ text, from: "yours" }))];
    const distinct = all.filter(({ text }, i) => all.findIndex((other) => other.text === text) === i);
    if (JSON.stringify(distinct) !== JSON.stringify(offers)) labels.replaceChildren(...distinct.map(choice));
    offers = distinct;
    for (const radio of choices.elements) radio.checked = radio.value === value;
    choices.hidden = offers.every(({ text }) => text === value);
    if (hadFocus) (find(":checked", choices) ?? find("#sheet")).focus({ preventScroll: true });
  }

  field.oninput = () => change(drafted(field.value, draft.earlier), false);
  // Not on keydown, where a phone's keyboard may hide which key it was.
  field.onbeforeinput = (event) => {
    if (!["insertLineBreak", "insertParagraph"].includes(event.inputType)) return;
    event.preventDefault();
    submit();
  };
  field.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") return find("#sheet").focus({ preventScroll: true });
    const by = { PageUp: -1, PageDown: 1 }[event.key];
    if (!by || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    step(by);
  };
  find("[for=caption]").parentElement.after(field);
  find("#actions").after(choices);

  return { field, show, pick, chosen, setAside };
}
