// Conveniences only: the page reads the same without this script.
const all = (selector) => [...document.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const root = document.documentElement;

for (const controls of all(".controls")) controls.hidden = false;

byId("theme").onclick = () => {
  const current = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = current === "dark" ? "light" : "dark";
};

byId("expand").onclick = ({ target }) => {
  const open = target.ariaPressed !== "true";
  target.ariaPressed = String(open);
  for (const details of all("details")) details.open = open;
};

function filterRuns() {
  const words = byId("filter").value.toLowerCase();
  const runs = all(".run");
  for (const run of runs) {
    const matches = run.querySelector(".title").textContent.toLowerCase().includes(words);
    run.hidden = !matches || (byId("only-failed").checked && !run.classList.contains("failed"));
  }
  byId("no-match").hidden = runs.some((run) => !run.hidden);
}
for (const input of all("input")) input.oninput = filterRuns;

function reveal(element) {
  for (let parent = element; parent; parent = parent.parentElement) {
    if (parent.matches("details")) parent.open = true;
    if (parent.matches(".run")) parent.hidden = false;
  }
}

function revealTarget(hash) {
  const target = byId(hash.slice(1));
  if (target) reveal(target);
  return target;
}
addEventListener("click", ({ target }) => revealTarget(target.closest("a")?.getAttribute("href") ?? ""));
addEventListener("hashchange", () => revealTarget(location.hash)?.scrollIntoView());
revealTarget(location.hash)?.scrollIntoView();

const MOVES = { j: [".step", true], k: [".step", false], n: [".finding", true], p: [".finding", false] };

addEventListener("keydown", (event) => {
  if (!Object.hasOwn(MOVES, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input[type=search]")) return;
  const [selector, forwards] = MOVES[event.key];
  const here = document.activeElement;
  const side = forwards ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const stops = all(selector).filter((stop) => here.compareDocumentPosition(stop) & side && !stop.closest("[hidden]"));
  const next = stops.at(forwards ? 0 : -1);
  if (!next) return;
  reveal(next);
  next.focus({ preventScroll: true });
  next.scrollIntoView();
});
