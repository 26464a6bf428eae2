"use strict";
// User-supplied text enters the document only as text nodes.
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const { questions, itemIds, storageKey } = data;
const [UNCHECKED_CELL, CHECKED_CELL] = data.tagCells;
const SINGLE_KEYS = "123456789abcdefghijklmnopqrtwxyz"; // S, U and V are commands.
const NUMBER_PATTERN = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const MAX_UNDO_COUNT = 200;

// For each question: null, or one CSV cell for each of its rows.
const decisions = questions.map(() => null);
const indicesByItem = itemIds.map(() => []);
questions.forEach((question, index) => {
  question.rows = question.rows.map(([row, tag, consensus, votes]) => ({ row, tag, consensus, votes }));
  question.isChecklist = question.rows[0].tag !== null;
  indicesByItem[question.item].push(index);
});
let currentIndex = 0; // `questions.length` is the completion screen.
let undoStack = [];
let renderedItem = null;
let areVotesVisible = false;
let hasUnsavedDecisions = false;
let typedKeys = "";
let editor = null;

// Storage. Each decision has its own entry, so two tabs do not overwrite each other's.

function accessStorage(operation) {
  try {
    return operation(localStorage);
  } catch {
    getElement("storage-warning").hidden = false;
    return null;
  }
}

function readEntry(name) {
  return accessStorage((storage) => JSON.parse(storage.getItem(storageKey + name)));
}

function writeEntry(name, value) {
  accessStorage((storage) =>
    value === null ? storage.removeItem(storageKey + name) : storage.setItem(storageKey + name, JSON.stringify(value)));
}

function setDecision(index, cells) {
  decisions[index] = cells;
  writeEntry(index, cells);
  hasUnsavedDecisions = !getElement("storage-warning").hidden;
}

// Commands

function goToQuestion(index, message = "") {
  currentIndex = Math.max(0, Math.min(index, questions.length));
  writeEntry("cursor", { currentIndex, undoStack });
  getElement("status").textContent = message;
  renderPage();
}

function recordDecision(cells) {
  undoStack = [...undoStack, [currentIndex, decisions[currentIndex]]].slice(-MAX_UNDO_COUNT);
  setDecision(currentIndex, cells);
  const nextIndex = decisions.indexOf(null, currentIndex);
  goToQuestion(nextIndex < 0 ? questions.length : nextIndex, `Last decision: ${formatDecision(currentIndex)}`);
}

function undoDecision() {
  if (!undoStack.length) return;
  const [index, cells] = undoStack.pop();
  const message = `Undone: ${formatDecision(index)}`;
  setDecision(index, cells);
  goToQuestion(index, message);
}

function deleteDecisions() {
  if (!confirm("Delete all decisions of this review from this browser?")) return;
  decisions.forEach((cells, index) => cells && setDecision(index, null));
  undoStack = [];
  goToQuestion(0);
}

function downloadDecisions() {
  const cellByRow = [];
  questions.forEach(({ rows }, index) => rows.forEach(({ row }, offset) => {
    cellByRow[row] = decisions[index]?.[offset] ?? "";
  }));
  const { header, columns } = data.csv;
  const rows = cellByRow.map((cell, row) => [...columns.map(({ cells, indices }) => cells[indices[row]]), cell]);
  const blob = new Blob([header, ...rows].map((cells) => cells.join(",") + "\n"), { type: "text/csv" });
  const link = createElement("a", { href: URL.createObjectURL(blob), download: data.downloadName });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  hasUnsavedDecisions = false;
}

// Rendering

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

const createText = (text) => createElement("bdi", {}, text);
const formatCount = (count) => count.toLocaleString("en-US");

function formatDecision(index) {
  const { rows, group, isChecklist } = questions[index];
  const cells = decisions[index];
  if (!cells) return "";
  if (!isChecklist) return data.classLists[group].find(({ cell }) => cell === cells[0])?.text ?? cells[0];
  return rows.filter((_, offset) => cells[offset] === CHECKED_CELL).map(({ tag }) => tag).join(", ") || "no tags";
}

// A numeric class is its own key, so that the key 1 never selects the grade 0.
function assignKeys(texts) {
  if (texts.every((text) => /^-?\d{1,4}(\.\d{1,2})?$/.test(text))) return texts;
  return texts.map((_, index) => (texts.length <= SINGLE_KEYS.length ? SINGLE_KEYS[index] : String(index + 1)));
}

// An editor has `elements`, and optionally `choices` by key, a `submit` function and a text `input`.
function createChoiceEditor(texts, createChoice) {
  const keys = assignKeys(texts);
  const choices = new Map(keys.map((key, index) => {
    const keyHint = key === texts[index] ? [] : [createElement("kbd", {}, key.toUpperCase())];
    return [key, createChoice(index, [...keyHint, createText(texts[index])])];
  }));
  const layout = keys === texts ? "numeric" : texts.length > 6 ? "compact" : "";
  const list = createElement("div", { className: `choices ${layout}` });
  choices.forEach((choice) => list.append(choice));
  if (texts.length <= SINGLE_KEYS.length) return { choices, elements: [list] };
  const filter = createElement("input", { type: "search", className: "entry", placeholder: "Filter (/)", ariaLabel: "Filter" });
  filter.oninput = () => keys.forEach((key, index) => {
    choices.get(key).hidden = !texts[index].toLowerCase().includes(filter.value.toLowerCase());
  });
  return { choices, filter, elements: [filter, list] };
}

function createClassEditor(classes, cells) {
  return createChoiceEditor(classes.map(({ text }) => text), (index, children) => {
    const { cell } = classes[index];
    const properties = { className: "choice", ariaPressed: String(cell === cells?.[0]), onclick: () => recordDecision([cell]) };
    return createElement("button", properties, ...children);
  });
}

function addSubmitButton(baseEditor, submit) {
  const button = createElement("button", { className: "action primary", onclick: submit }, createElement("kbd", {}, "Enter"), "Confirm");
  return { ...baseEditor, submit, elements: [...baseEditor.elements, button] };
}

function createTagEditor(rows, cells) {
  const boxes = rows.map((_, index) => createElement("input", { type: "checkbox", checked: cells?.[index] === CHECKED_CELL }));
  const checklist = createChoiceEditor(rows.map(({ tag }) => tag), (index, children) =>
    createElement("label", { className: "choice" }, ...children, boxes[index]));
  return addSubmitButton(checklist, () => recordDecision(boxes.map((box) => (box.checked ? CHECKED_CELL : UNCHECKED_CELL))));
}

function createNumberEditor(cells) {
  // type="number" would silently read "1,5" as 15.
  const input = createElement("input", { className: "entry", value: cells?.[0] ?? "", ariaLabel: "Number", autocomplete: "off", enterKeyHint: "done" });
  const error = createElement("p", { className: "error", role: "alert", hidden: true }, "Enter a finite number such as 1200 or -0.5, without commas.");
  return addSubmitButton({ input, elements: [input, error] }, () => {
    const text = input.value.trim();
    error.hidden = NUMBER_PATTERN.test(text) && Number.isFinite(Number(text));
    if (error.hidden) recordDecision([text]);
  });
}

function renderQuestion(index) {
  const { name, rows, group, isChecklist } = questions[index];
  const classes = data.classLists[group];
  const title = name ?? (isChecklist ? "Select all tags that apply" : classes.length ? "Select the label" : "Enter the value");
  let elements;
  if (index === currentIndex) {
    const cells = decisions[index];
    if (isChecklist) editor = createTagEditor(rows, cells);
    else editor = classes.length ? createClassEditor(classes, cells) : createNumberEditor(cells);
    elements = [createElement("h2", {}, createText(title)), ...editor.elements];
  } else {
    const properties = { className: "question-link", onclick: () => goToQuestion(index) };
    elements = [createElement("button", properties, createText(title), createText(formatDecision(index)))];
  }
  return createElement("div", { className: "question", id: `question-${index}` }, ...elements);
}

function renderMedia(kind, name, url) {
  const note = createElement("p", { className: "note" }, `No supported ${kind} path or URL.`);
  if (!url) return note;
  const element = kind === "image" ? createElement("img", { alt: name }) : createElement("audio", { controls: true });
  element.onerror = () => {
    note.textContent = `Cannot load ${url.slice(0, 200)}`;
    element.replaceWith(note);
  };
  element.src = url;
  return element;
}

function renderItem(item) {
  const createHeading = (name) => createElement("h3", {}, createText(name));
  const position = createElement("small", {}, `Item ${formatCount(item + 1)} of ${formatCount(itemIds.length)}`);
  return [
    position,
    createElement("h2", {}, createElement("small", {}, "ID "), createText(itemIds[item])),
    ...data.media.flatMap(([kind, name, urls]) => [createHeading(name), renderMedia(kind, name, urls[item])]),
    ...data.fields.filter(([, texts]) => texts[item]).flatMap(([name, texts]) =>
      [createHeading(name), createElement("p", { className: "text", dir: "auto" }, texts[item])]),
  ];
}

function renderVotes(isVisible) {
  areVotesVisible = isVisible && currentIndex < questions.length;
  getElement("toggle-votes").ariaPressed = String(areVotesVisible);
  document.querySelector(".vote-details")?.remove();
  if (!areVotesVisible) return;
  const entries = questions[currentIndex].rows.map(({ tag, consensus, votes }) =>
    createElement("li", {}, createText(tag ?? "Consensus"), ": ", createElement("b", {}, createText(consensus)),
      createElement("small", {}, "Votes: ", createText(votes ?? ""))));
  const list = createElement("ul", { className: "note vote-details" }, ...entries);
  getElement(`question-${currentIndex}`).append(list);
  list.scrollIntoView({ block: "nearest" });
}

function renderProgress() {
  const decidedCount = indicesByItem.filter((indices) => indices.every((index) => decisions[index])).length;
  const skippedCount = itemIds.length - decidedCount;
  Object.assign(getElement("progress"), { max: itemIds.length || 1, value: decidedCount });
  getElement("progress-text").textContent = `${formatCount(decidedCount)} of ${formatCount(itemIds.length)} decided`;
  getElement("completion-title").textContent =
    skippedCount ? `${formatCount(skippedCount)} skipped ${skippedCount === 1 ? "item remains" : "items remain"}` : "All items are decided";
  getElement("resume").hidden = getElement("skip-warning").hidden = !skippedCount;
}

function renderPage() {
  const item = questions[currentIndex]?.item ?? null;
  const isComplete = item === null;
  [editor, typedKeys] = [null, ""];
  getElement("workspace").hidden = getElement("skip").disabled = getElement("toggle-votes").disabled = isComplete;
  getElement("completion").hidden = !isComplete;
  getElement("undo").disabled = !undoStack.length;
  getElement("previous").disabled = !currentIndex;
  getElement("questions").replaceChildren(...(isComplete ? [] : indicesByItem[item].map(renderQuestion)));
  renderProgress();
  renderVotes(false);
  if (item !== renderedItem) { // Audio keeps playing between the questions of one item.
    getElement("item").replaceChildren(...(isComplete ? [] : renderItem(item)));
    getElement("item").scrollTop = 0;
    scrollTo(0, 0);
  } else if (!isComplete) {
    getElement(`question-${currentIndex}`).scrollIntoView({ block: "nearest" });
  }
  renderedItem = item;
  (editor?.input ?? getElement(isComplete ? "final-download" : "item")).focus({ preventScroll: true });
  editor?.input?.select();
}

// Events

function setTypedKeys(keys) {
  typedKeys = keys;
  getElement("status").textContent = keys && `Typed ${keys}. Continue, or press Enter.`;
}

// A key that is a prefix of another, such as 1 with 10, waits for the next digit or Enter.
function handleChoiceKey(key) {
  const keys = key === "enter" ? typedKeys : typedKeys + key;
  const matches = [...editor.choices.keys()].filter((candidate) => candidate.startsWith(keys));
  const isComplete = editor.choices.has(keys) && (key === "enter" || matches.length === 1);
  setTypedKeys(isComplete || !matches.length ? "" : keys);
  if (isComplete) editor.choices.get(keys).click();
  return matches.length > 0;
}

// Returns whether `key` was consumed.
function handleKey(key, target) {
  if (target === editor?.filter) {
    if (key !== "enter" && key !== "escape") return false;
    const matches = [...editor.choices.values()].filter((choice) => !choice.hidden);
    getElement("item").focus({ preventScroll: true });
    if (key === "enter" && matches.length === 1) matches[0].click();
    return true;
  }
  const hasCursor = target.tagName === "AUDIO" || (target === editor?.input && target.value !== "");
  const commandId = { u: "undo", s: "skip", v: "toggle-votes", ...(!hasCursor && { arrowleft: "previous", arrowright: "skip" }) }[key];
  if (commandId) getElement(commandId).click();
  else if (key === "/" && editor?.filter) editor.filter.select();
  else if (typedKeys && (key === "escape" || key === "backspace")) setTypedKeys("");
  else if (editor?.choices && (key.length === 1 || (key === "enter" && typedKeys))) return handleChoiceKey(key);
  else if (key === "enter" && editor?.submit && target.tagName !== "BUTTON") editor.submit();
  else return false;
  return true;
}

const commands = {
  undo: undoDecision,
  previous: () => goToQuestion(currentIndex - 1),
  skip: () => goToQuestion(currentIndex + 1),
  "toggle-votes": () => renderVotes(!areVotesVisible),
  download: downloadDecisions,
  "final-download": downloadDecisions,
  resume: () => goToQuestion(decisions.indexOf(null)),
  reset: deleteDecisions,
};
for (const [id, runCommand] of Object.entries(commands)) {
  getElement(id).onclick = runCommand;
  getElement(id).onmousedown = (event) => event.preventDefault(); // Keeps the focus in the editor.
}
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const key = event.key.toLowerCase();
  const isTyping = event.target === editor?.input || event.target === editor?.filter;
  // Auto-repeat must not decide items that the reviewer has not seen.
  if (event.repeat && (key === "enter" || (key.length === 1 && key !== " "))) {
    if (key === "enter" || !isTyping) event.preventDefault();
  } else if (handleKey(key, event.target)) {
    event.preventDefault();
  }
});
addEventListener("storage", ({ key }) => {
  const index = key?.startsWith(storageKey) ? Number(key.slice(storageKey.length)) : NaN;
  if (!(index in decisions)) return;
  decisions[index] = readEntry(index);
  renderProgress();
});
addEventListener("beforeunload", (event) => hasUnsavedDecisions && event.preventDefault());

questions.forEach((_, index) => { decisions[index] = readEntry(index); });
const savedCursor = readEntry("cursor");
undoStack = savedCursor?.undoStack ?? [];
goToQuestion(savedCursor?.currentIndex ?? 0);
