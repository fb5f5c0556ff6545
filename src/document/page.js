for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const body = heading.closest("table")?.tBodies[0];
    if (!body) return;
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement?.children ?? []) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
      if (!a.innerText || !b.innerText) return b.innerText.length - a.innerText.length;
      return sign * (Number(a.dataset.value) - Number(b.dataset.value) || a.innerText.localeCompare(b.innerText));
    });
    body.append(...rows);
  });
}
window.addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
});
