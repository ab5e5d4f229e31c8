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
const ANY_FINDING = "*";
const plain = (text) => text.replace(/\s+/g, " ").toLowerCase();
const namesIn = (part, selector) => all(selector, part).map((name) => name.textContent);
const halvesOf = (fold) => [fold.previousElementSibling.textContent, fold.lastElementChild.textContent];

// An element's text as if nothing were folded: each passage is whole, and has no label in the middle.
function unfoldedText(element) {
  const copy = element.cloneNode(true);
  for (const fold of all(".rest", copy)) {
    fold.previousElementSibling.textContent = halvesOf(fold).join("");
    fold.remove();
  }
  return plain(copy.textContent);
}

const requests = all(".step").map((step) => ({
  step,
  text: unfoldedText(step),
  rules: namesIn(step, ".finding .rule"),
  tools: namesIn(step, ".card.call > .head .name, .card.result > .head .name"),
}));
// What a run says of itself, and of no one request: why it failed, and findings such as `loop-crashed`.
const runs = all(".run").map((run) => ({
  run,
  text: all(".detail, .whole", run).map(unfoldedText).join(" "),
  rules: namesIn(run, ".whole .rule"),
  tools: [],
  hasFailed: run.classList.contains("failed"),
}));
const hasShownRequest = (element) => element.querySelector(".step:not([hidden])") !== null;
const wanted = () => [plain(byId("by-text").value).trim(), byId("by-finding").value, byId("by-tool").value];

function matches({ text, rules, tools, hasFailed }, [words, rule, tool]) {
  const hasRule = !rule || (rule === ANY_FINDING ? rules.length > 0 || hasFailed : rules.includes(rule));
  return Boolean(hasRule) && (!tool || tools.includes(tool)) && text.includes(words);
}

function filter() {
  const query = wanted();
  for (const request of requests) request.step.hidden = !matches(request, query);
  for (const list of all(".timeline")) list.hidden = list.previousElementSibling.hidden = !hasShownRequest(list);
  if (runs.length > 0) filterRuns(query);
  openMatches(query[0]);
  showCount();
}

function filterRuns(query) {
  const name = byId("filter").value.toLowerCase();
  for (const each of runs) {
    const isNamed = each.run.querySelector(".title").textContent.toLowerCase().includes(name);
    const isWanted = !byId("only-failed").checked || each.hasFailed;
    each.run.hidden = !(isNamed && isWanted && (matches(each, query) || hasShownRequest(each.run)));
  }
  const shown = all(".run:not([hidden])");
  if (query.some(Boolean) && shown.length <= MOST_RUNS_OPENED) for (const run of shown) run.open = true;
}

function hidesMatch(fold, words) {
  if (!fold.matches(".rest")) return unfoldedText(fold).includes(words);
  const [head, rest] = halvesOf(fold);
  return plain(head + rest).includes(words, plain(head).length - words.length + 1);
}

// The first letters typed match nearly everything, so what the filter opened, it closes again.
let openedByFilter = [];

function openMatches(words) {
  for (const fold of openedByFilter) fold.open = false;
  const closed = words ? all(".step:not([hidden]) details:not([open])") : [];
  openedByFilter = closed.filter((fold) => hidesMatch(fold, words));
  for (const fold of openedByFilter) fold.open = true;
}

function showCount() {
  if (!filters) return;
  const isFiltered = wanted().some(Boolean) || Boolean(byId("filter")?.value || byId("only-failed")?.checked);
  const shown = requests.filter(({ step }) => !step.closest("[hidden]"));
  byId("shown").textContent = isFiltered ? shown.length + " of " + requests.length + " shown" : "";
  byId("clear").hidden = !isFiltered;
  if (runs.length > 0) byId("no-match").hidden = runs.some(({ run }) => !run.hidden);
}

const filters = byId("request-filters");
if (filters) {
  filters.hidden = requests.length + runs.length === 0;
  // In a page of one run they belong beside the requests, below the charts.
  if (!byId("filter")) document.querySelector(".conversation")?.before(filters);
  for (const [id, key] of [["by-finding", "rules"], ["by-tool", "tools"]]) {
    const names = [...new Set([...requests, ...runs].flatMap((each) => each[key]))].sort();
    for (const name of names) byId(id).add(new Option(name, name));
    byId(id).hidden = names.length === 0;
  }
  filters.onsubmit = (event) => {
    event.preventDefault();
    document.activeElement.blur();
  };
  byId("clear").onclick = () => {
    filters.reset();
    if (runs.length > 0) [byId("filter").value, byId("only-failed").checked] = ["", false];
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
  showCount();
}

function jumpTo(element) {
  if (!element) return;
  reveal(element);
  element.focus({ preventScroll: true });
  element.scrollIntoView();
  landedAt = scrollY;
}

// The browser would restore a position in pixels, which is wrong once a link has opened something above it.
// So an entry of the history keeps the link by which it was left, and where in the window that link stood.
addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  const linked = byId(link?.getAttribute("href").slice(1));
  if (!linked) return;
  if (location.hash !== link.getAttribute("href")) {
    history.replaceState({ link: all("a").indexOf(link), top: link.getBoundingClientRect().top }, "");
    history.scrollRestoration = "manual";
  }
  reveal(linked);
});

function arrive() {
  const link = all("a")[history.state?.link];
  if (link) {
    reveal(link);
    link.focus({ preventScroll: true });
    scrollBy(0, link.getBoundingClientRect().top - history.state.top);
  } else if (!history.state) {
    jumpTo(byId(location.hash.slice(1)));
  }
  // With a state and no link, the entry is one that the reader has seen, and the browser restores it.
  history.replaceState({}, "");
  history.scrollRestoration = "auto";
}

addEventListener("hashchange", arrive);
// A reload closes what a link had opened.
history.replaceState(null, "");
arrive();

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
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=search]")) return;
  const isMove = Object.hasOwn(MOVES, event.key);
  if (!isMove && !(event.key === "/" && requests.length > 0)) return;
  // A dropdown keeps the focus after a choice, and would take the letter for the start of another.
  event.preventDefault();
  if (isMove) move(...MOVES[event.key]);
  else byId("by-text").focus();
});
