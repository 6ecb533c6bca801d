// The ways out of a page: the clipboard, and a file.
"use strict";

const COPIED_MS = 1500;

/** Makes a button copy `text()`, and say that it has. */
function copies(button, text) {
  const label = button.textContent;
  function fill(event) {
    event.preventDefault();
    event.clipboardData.setData("text/plain", text());
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), COPIED_MS);
  }
  button.ariaLive = "polite";
  // navigator.clipboard is refused in a notebook's frame, and to a server on another machine.
  button.onclick = () => {
    document.addEventListener("copy", fill);
    document.execCommand("copy");
    document.removeEventListener("copy", fill);
  };
}

/** Downloads a file that is named after a photo, with `ending` in place of its suffix. */
function download(blob, photoName, ending) {
  const stem = baseName(photoName).replace(/\.[^.]*$/, "") || "photo";
  make("a", { href: URL.createObjectURL(blob), download: stem + ending }).click();
}

/** As in outputs/records.py, an apostrophe keeps a spreadsheet from running a cell as a formula. */
function csv(rows) {
  const cell = (text) => `"${text.replace(/^(?=\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
  const lines = rows.map((row) => `${row.map(cell).join()}\r\n`);
  return new Blob(["\ufeff", ...lines], { type: "text/csv" });
}

/**
 * Makes a button save captions, in a file that `caption --from` reads. Returns what gives it its
 * rows, each a `name` and a `text`. Those with no text are left out, and the button says so.
 */
function savesCaptions(button, fileName, header = ["image", "caption"]) {
  const verb = button.textContent;
  return (rows) => {
    const saved = rows.filter(({ text }) => text.trim());
    const some = saved.length < rows.length ? `${counted(saved.length)} of ` : "";
    say(button, `${verb} ${some}${counted(rows.length)} ${header[1]}${rows.length === 1 ? "" : "s"}`);
    Object.assign(button, { hidden: !rows.length, ariaDisabled: !saved.length });
    button.onclick = () => {
      const cells = saved.map(({ name, text }) => [name, oneLine(text)]);
      if (saved.length) download(csv([header, ...cells]), fileName, ".csv");
    };
  };
}
