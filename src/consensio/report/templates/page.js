"use strict";
// Input text is only read from the DOM or moved within it, and never parsed as HTML.

const collator = new Intl.Collator(undefined, { numeric: true });

function getSortKey(cell) {
  const { sort } = cell.dataset;
  if (sort === undefined) return cell.textContent.trim() || null;
  return sort === "" ? null : Number(sort);
}

// Null keys sort last in both directions.
function compareKeys(left, right, direction) {
  if (left === null || right === null) return (left === null) - (right === null);
  return direction * (typeof left === "number" ? left - right : collator.compare(left, right));
}

// Adds search, sorting and pagination to the children of `list`.
function initializeList(list) {
  const section = list.closest("section");
  const toolbar = section.querySelector(".toolbar");
  const searchInput = section.querySelector("input");
  const status = section.querySelector("[role=status]");
  const showMoreButton = section.querySelector(".show-more");
  const rows = [...list.children].map((element) => ({
    element,
    text: [...element.children].map((child) => child.textContent).join(" ").toLowerCase(),
  }));
  let limit = Number(section.dataset.pageSize);

  function updateVisibility() {
    const terms = searchInput.value.toLowerCase().split(/\s+/);
    let matchCount = 0;
    for (const { element, text } of rows) {
      element.hidden = !terms.every((term) => text.includes(term)) || ++matchCount > limit;
    }
    const counts = [Math.min(matchCount, limit), matchCount].map((n) => n.toLocaleString("en"));
    status.textContent = matchCount ? `Showing ${counts.join(" of ")}` : "No match among those listed";
    showMoreButton.hidden = matchCount <= limit;
  }

  function sortRows(header) {
    const direction = header.ariaSort === "ascending" ? -1 : 1;
    for (const cell of header.parentElement.cells) cell.ariaSort = null;
    header.ariaSort = direction > 0 ? "ascending" : "descending";
    for (const row of rows) row.key = getSortKey(row.element.cells[header.cellIndex]);
    rows.sort((left, right) => compareKeys(left.key, right.key, direction));
    list.append(...rows.map((row) => row.element));
    updateVisibility();
  }

  searchInput.addEventListener("input", updateVisibility);
  showMoreButton.addEventListener("click", () => {
    limit *= 4;
    updateVisibility();
    if (showMoreButton.hidden) searchInput.focus({ preventScroll: true });
  });
  for (const header of section.querySelectorAll("thead th")) {
    header.addEventListener("click", () => sortRows(header));
  }
  toolbar.hidden = false;
  updateVisibility();
}

document.querySelectorAll("[data-rows]").forEach(initializeList);

const dialog = document.querySelector("dialog");
for (const template of document.querySelectorAll("[id^=raters] template")) {
  const raterButton = template.previousElementSibling;
  raterButton.ariaHasPopup = "dialog";
  raterButton.addEventListener("click", () => {
    dialog.querySelector("bdi").textContent = raterButton.textContent;
    dialog.lastElementChild.replaceChildren(template.content.cloneNode(true));
    dialog.showModal();
  });
}
dialog?.querySelector(".close").addEventListener("click", () => dialog.close());
