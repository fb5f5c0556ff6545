/** How near to a marker, in pixels, a pointer or a finger must come. */
const REACH = 28;
const COPIED_FOR_MS = 1500;

/** @param {HTMLTableCellElement} heading */
function sortBy(heading) {
  const body = heading.closest("table")?.tBodies[0];
  if (!body) return;
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement?.children ?? []) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    const [textA, textB] = [a, b].map((cell) => cell.textContent ?? "");
    if (!textA || !textB) return textB.length - textA.length;
    const byNumber = Number(a.dataset.value) - Number(b.dataset.value);
    return sign * (byNumber || textA.localeCompare(textB));
  });
  body.append(...rows);
}

/**
 * @param {string} text
 * @param {(button: HTMLButtonElement) => void} action
 */
function button(text, action) {
  const element = document.createElement("button");
  element.textContent = text;
  element.addEventListener("click", () => action(element));
  return element;
}

/**
 * Marks the row and the points of one variant, and of no other.
 * @param {string} about
 */
function mark(about) {
  for (const old of document.querySelectorAll(".marked")) old.classList.remove("marked");
  for (const own of document.querySelectorAll(`[data-about="${about}"]`)) {
    own.classList.add("marked");
  }
}

/** @param {string} about */
function openDetails(about) {
  const details = document.getElementById(about)?.closest("details");
  if (!details) return;
  mark(about);
  details.open = true;
  details.scrollIntoView();
}

/**
 * @param {SVGSVGElement} plot
 * @param {MouseEvent} event
 */
function nearestPoint(plot, event) {
  let nearest = null;
  let least = REACH;
  for (const point of plot.querySelectorAll("[data-about]")) {
    const { x, y, width, height } = point.getBoundingClientRect();
    const distance = Math.hypot(x + width / 2 - event.clientX, y + height / 2 - event.clientY);
    if (distance < least) {
      nearest = point;
      least = distance;
    }
  }
  return nearest;
}

/**
 * @param {SVGSVGElement} plot
 * @param {MouseEvent} event
 */
function namePoint(plot, event) {
  const point = nearestPoint(plot, event);
  const about = point?.getAttribute("data-about");
  const readout = plot.closest("figure")?.querySelector(".readout");
  if (!point || !about || !readout) return;
  mark(about);
  const name = document.createElement("span");
  name.textContent = point.textContent;
  readout.replaceChildren(name);
  const row = document.querySelector(`tr[data-about="${about}"]`);
  if (row) readout.append(button("Its row", () => row.scrollIntoView({ block: "center" })));
}

/**
 * @param {HTMLPreElement} code
 * @param {HTMLButtonElement} pressed
 */
async function copy(code, pressed) {
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    pressed.textContent = "Copied";
  } catch {
    // A page that is served without TLS has no clipboard.
    getSelection()?.selectAllChildren(code);
    pressed.textContent = "Selected";
  }
  setTimeout(() => {
    pressed.textContent = "Copy";
  }, COPIED_FOR_MS);
}

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
for (const row of document.querySelectorAll("tr")) {
  const about = row.dataset.about;
  if (!about) continue;
  row.addEventListener("click", (event) => {
    // Someone who selects a figure means to copy it.
    if (getSelection()?.isCollapsed === false) return;
    event.preventDefault();
    location.hash = about;
    openDetails(about);
  });
}
for (const plot of document.querySelectorAll("svg")) {
  plot.addEventListener("click", (event) => {
    plot.dataset.pinned = nearestPoint(plot, event) ? "yes" : "";
    namePoint(plot, event);
  });
  // On its way to the button, a pointer passes other points.
  plot.addEventListener("pointermove", (event) => {
    if (!plot.dataset.pinned) namePoint(plot, event);
  });
  plot.addEventListener("pointerleave", () => {
    plot.dataset.pinned = "";
  });
}
for (const code of document.querySelectorAll("pre")) {
  if (code.closest(".code")) code.after(button("Copy", (pressed) => copy(code, pressed)));
}
window.addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
});
