// The ways into the live page: photos and folders that are chosen, dropped or pasted.
"use strict";

/** Calls `take` with a list of `[file, path]`. */
function takesPhotos(take) {
  const byPath = new Intl.Collator(undefined, { numeric: true }).compare;

  /** Of a folder's files, as the command finds them: no sidecars, and nothing hidden. */
  const photosAmong = (found) => found
    .filter(([, path]) => !path.includes("/.") && data.suffixes.some((end) => path.toLowerCase().endsWith(end)))
    .sort(([, a], [, b]) => byPath(a, b));

  async function filesUnder(entry) {
    const from = (source, method) => new Promise((done) => source[method](done, () => done(null)));
    if (entry.isFile) {
      const file = await from(entry, "file");
      return file ? [[file, entry.fullPath.slice(1)]] : [];
    }
    const reader = entry.createReader(), children = [];
    for (let some; (some = await from(reader, "readEntries"))?.length; ) children.push(...some);
    return (await Promise.all(children.map(filesUnder))).flat();
  }

  async function takeCarried(event, { items }) {
    const carried = [...items].filter(({ kind }) => kind === "file");
    if (!carried.length) return; // text, which goes where it would have gone
    event.preventDefault();
    const found = carried.map(async (item) => {
      const entry = item.webkitGetAsEntry(), file = item.getAsFile();
      return entry?.isDirectory ? photosAmong(await filesUnder(entry)) : [[file, file.name]];
    });
    take((await Promise.all(found)).flat());
  }

  for (const input of [find("#file"), find("#folder")]) {
    for (const button of document.querySelectorAll(`button[value=${input.id}]`)) button.onclick = () => input.click();
    input.onchange = () => {
      const found = [...input.files].map((file) => [file, file.webkitRelativePath || file.name]);
      take(input.webkitdirectory ? photosAmong(found) : found);
      input.value = ""; // so that the same file can be chosen again
    };
  }
  find("#file").accept = ["image/*", ...data.suffixes].join();
  find("#sample").onclick = () => {
    const bytes = Uint8Array.from(atob(data.sample.split(",")[1]), (byte) => byte.charCodeAt(0));
    take([[new File([bytes], "", { lastModified: 0 }), "sample.webp"]]);
  };
  document.onpaste = (event) => {
    // A word processor copies a picture of its text as well.
    const isText = event.target.closest?.(TYPED_IN) && event.clipboardData.types.includes("text/plain");
    if (!isText) takeCarried(event, event.clipboardData);
  };
  document.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.add("over");
  };
  document.ondragleave = () => document.body.classList.remove("over");
  document.ondrop = (event) => {
    document.body.classList.remove("over");
    takeCarried(event, event.dataTransfer);
  };
}
