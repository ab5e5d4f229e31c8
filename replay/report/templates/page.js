// Conveniences only: the page reads the same without this script.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const root = document.documentElement;

for (const controls of all(".controls")) controls.hidden = false;

// A browser may deny a page its storage, and the theme then lasts until the next load.
const THEME_KEY = "messages-replay-theme";
try {
  if (localStorage[THEME_KEY]) root.dataset.theme = localStorage[THEME_KEY];
} catch {}

byId("theme").onclick = () => {
  const current = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = current === "dark" ? "light" : "dark";
  try {
    localStorage[THEME_KEY] = root.dataset.theme;
  } catch {}
};

byId("expand").onclick = ({ target }) => {
  const open = target.ariaPressed !== "true";
  target.ariaPressed = String(open);
  for (const details of all("details")) details.open = open;
};

// Filtering

const MOST_RUNS_OPENED = 10;
const namesIn = (step, selector) => all(selector, step).map((name) => name.textContent);
const requests = all(".step").map((step) => ({
  step,
  text: step.textContent.toLowerCase(),
  rules: namesIn(step, ".finding .rule"),
  tools: namesIn(step, ".card.call > .head .name, .card.result > .head .name"),
}));
const hasShownRequest = (element) => element.querySelector(".step:not([hidden])") !== null;

function filter() {
  const [words, rule, tool] = [byId("by-text").value.trim().toLowerCase(), byId("by-finding").value, byId("by-tool").value];
  const isFiltered = Boolean(words || rule || tool);
  for (const { step, text, rules, tools } of requests) {
    const hasRule = !rule || (rule === "*" ? rules.length > 0 : rules.includes(rule));
    step.hidden = !(hasRule && (!tool || tools.includes(tool)) && text.includes(words));
  }
  for (const list of all(".timeline")) list.hidden = list.previousElementSibling.hidden = !hasShownRequest(list);
  if (byId("filter")) filterRuns(isFiltered);
  const shown = requests.filter(({ step }) => !step.closest("[hidden]"));
  byId("shown").textContent = isFiltered ? shown.length + " of " + requests.length + " shown" : "";
  byId("clear").hidden = !isFiltered;
}

function filterRuns(byRequests) {
  const name = byId("filter").value.toLowerCase();
  for (const run of all(".run")) {
    const isNamed = run.querySelector(".title").textContent.toLowerCase().includes(name);
    const isWanted = !byId("only-failed").checked || run.classList.contains("failed");
    run.hidden = !(isNamed && isWanted && (!byRequests || hasShownRequest(run)));
  }
  const shown = all(".run:not([hidden])");
  if (byRequests && shown.length <= MOST_RUNS_OPENED) for (const run of shown) run.open = true;
  byId("no-match").hidden = shown.length > 0;
}

const filters = byId("request-filters");
if (filters) {
  filters.hidden = requests.length === 0;
  // In a page of one run they belong beside the requests, below the charts.
  if (!byId("filter")) document.querySelector(".conversation")?.before(filters);
  for (const [id, key] of [["by-finding", "rules"], ["by-tool", "tools"]]) {
    const names = [...new Set(requests.flatMap((request) => request[key]))].sort();
    for (const name of names) byId(id).add(new Option(name, name));
    byId(id).hidden = names.length === 0;
  }
  filters.onsubmit = (event) => {
    event.preventDefault();
    document.activeElement.blur();
  };
  byId("clear").onclick = () => {
    filters.reset();
    filter();
  };
  addEventListener("input", filter);
}

// Jumping

// Where the last jump left the window. While it stays there, keys go on from the focus.
let landedAt = null;

function reveal(element) {
  for (let parent = element; parent; parent = parent.parentElement) {
    if (parent.matches("details")) parent.open = true;
    if (parent.matches(".timeline")) parent.previousElementSibling.hidden = false;
    parent.hidden = false;
  }
}

function jumpTo(element) {
  if (!element) return;
  reveal(element);
  element.focus({ preventScroll: true });
  element.scrollIntoView();
  landedAt = scrollY;
}

addEventListener("click", ({ target }) => {
  const linked = byId(target.closest("a")?.getAttribute("href").slice(1));
  if (linked) reveal(linked);
});
addEventListener("hashchange", () => jumpTo(byId(location.hash.slice(1))));
if (location.hash) jumpTo(byId(location.hash.slice(1)));

// The element that the reader has scrolled to: the last whose start has passed, unless the next one's is nearer.
function scrolledTo(selector) {
  const distance = (stop) => stop.getBoundingClientRect().top - parseFloat(getComputedStyle(stop).scrollMarginTop);
  const stops = all(selector + ", .run").filter((stop) => stop.checkVisibility());
  const passed = stops.findLast((stop) => distance(stop) <= 1);
  const coming = stops[stops.indexOf(passed) + 1];
  const reach = Math.min(innerHeight / 4, passed ? -distance(passed) : scrollY);
  return coming && distance(coming) < reach ? coming : (passed ?? document.body);
}

const MOVES = { j: [".step", true], k: [".step", false], n: [".finding", true], p: [".finding", false] };

function move(selector, forwards) {
  const isAtFocus = scrollY === landedAt && document.activeElement.closest(".step, .finding");
  const here = isAtFocus ? document.activeElement : scrolledTo(selector);
  const side = forwards ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const isBehind = !forwards && here.getBoundingClientRect().bottom < 0;
  const isAhead = (stop) => (stop === here ? isBehind : here.compareDocumentPosition(stop) & side);
  jumpTo(all(selector).filter((stop) => isAhead(stop) && !stop.closest("[hidden]")).at(forwards ? 0 : -1));
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=search], select")) return;
  if (Object.hasOwn(MOVES, event.key)) move(...MOVES[event.key]);
  if (event.key === "/" && requests.length > 0) {
    event.preventDefault();
    byId("by-text").focus();
  }
});
