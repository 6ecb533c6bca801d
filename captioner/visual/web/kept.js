// What a page keeps across a reload. It all stays in this browser, under the page's address.
"use strict";

/** A full or private browser may refuse. The work goes on, and a reload then asks first. */
function cannotKeep() {
  say(find("#unkept"), "This browser is not keeping your work, so save it before you reload or leave.");
  window.onbeforeunload = (event) => event.preventDefault();
}

/** A map of JSON values. Each is stored by itself, so two tabs do not overwrite each other's. */
class Kept extends Map {
  #prefix;

  constructor(name, changedElsewhere = () => {}) {
    super();
    this.#prefix = `captioner ${name} `;
    this.#stored((storage) => Object.entries(storage).forEach((item) => this.#take(...item)));
    addEventListener("storage", ({ key, newValue }) => this.#take(key, newValue) && changedElsewhere());
  }

  set(key, value) {
    this.#stored((storage) => storage.setItem(this.#prefix + key, JSON.stringify(value)));
    return super.set(key, value);
  }

  delete(key) {
    this.#stored((storage) => storage.removeItem(this.#prefix + key));
    return super.delete(key);
  }

  clear() {
    for (const key of this.keys()) this.delete(key);
  }

  /** Returns whether the item is one of ours. */
  #take(item, json) {
    if (!item?.startsWith(this.#prefix)) return false;
    const key = item.slice(this.#prefix.length);
    json === null ? super.delete(key) : super.set(key, JSON.parse(json));
    return true;
  }

  #stored(use) {
    try {
      use(localStorage);
    } catch {
      cannotKeep();
    }
  }
}
