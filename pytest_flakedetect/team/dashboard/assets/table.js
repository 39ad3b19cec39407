// The table of tests, with its filters.

const tests = JSON.parse(byId("rows")?.textContent ?? "[]").map((test, rank) => ({
  ...test,
  rank,
  words: [test.id, test.owner, test.cause, test.state, test.quarantine, test.advice, test.urgency, test.words, test.flagged ? "flagged" : ""]
    .join(" ")
    .toLowerCase(),
}));

const FIRST_ROWS = 25;
const MORE_ROWS = 200;
const LONGEST_NAME = 240;
const EVERY_TEST = "All tests";
const FIRST_ORDER = "-score";
const NONE = "(none)";
const ADVICE = ["ok", "release", "confirm", "monitor", "apply", "investigate", "fix", "fix or renew", "quarantine", "repair"];
const STATES = [...new Set(tests.filter((test) => test.troubled).map((test) => test.state))].filter((state) => state !== "flaky").sort();
const VIEWS = new Map([
  ["With failures", (test) => test.troubled],
  ["Failing now", (test) => test.failing],
  ["Flaky now", (test) => test.unresolved],
  ["Flagged", (test) => test.flagged],
  ["Quarantined", (test) => test.quarantine],
  ...STATES.map((state) => [state[0].toUpperCase() + state.slice(1), (test) => test.state === state]),
  [EVERY_TEST, () => true],
]);
// Each filter's name in the address, and what a test has of it.
const FACETS = { owner: (test) => test.owners ?? [NONE], cause: (test) => [test.cause ?? NONE] };

const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);
const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

function badges(...kinds) {
  return kinds.filter(Boolean).map((kind) => {
    const made = element("span", "badge", kind);
    made.dataset.kind = kind;
    return made;
  });
}

function nameParts(id) {
  const cut = id.indexOf("::") + 2;
  if (cut < 2) return [id];
  return [element("span", "place", id.slice(0, cut)), element("wbr"), id.slice(cut)];
}

function strip(marks) {
  const made = element("span", "strip", ...[...marks].map((mark) => element("i", mark === "F" && "f")));
  made.setAttribute("role", "img");
  made.title = `${marks.replaceAll(".", "").length} of the last ${marks.length} failed`;
  return made;
}

// A narrow screen has no columns, so there each cell shows its own label.
function cell(label, className, ...children) {
  const made = element("td", className, ...children);
  made.dataset.label = label;
  return made;
}

function tableRow(test) {
  const short = test.id.length > LONGEST_NAME ? `${test.id.slice(0, LONGEST_NAME)}…` : test.id;
  const link = element("a", "test", ...nameParts(short));
  link.href = `#${new URLSearchParams({ test: test.id })}`;
  return element(
    "tr",
    test.state === "resolved" && "settled",
    element("td", "name", link),
    element("td", "states", element("div", "badges", ...badges(test.state, test.quarantine))),
    cell("Score", "number", test.flagged ? element("b", "flag", "⚑ ") : "", test.commits[1] ? test.score.toFixed(2) : "–"),
    cell("Flip rate", "number", test.runs[1] ? test.flipRate.toFixed(2) : "–"),
    cell("Fails", "number", test.runs[1] ? percent(test.failureRate) + (test.inRounds ? "*" : "") : "–"),
    cell("Priority", "number", test.priority),
    cell("Cause", "tight half", test.cause ?? "–"),
    cell("Advice", "tight half", test.advice ?? "–"),
    cell("Owner", "owner half", test.owner ?? "–"),
    cell("Last 20", "half", strip(test.strip)),
  );
}

function comparison(key, descending) {
  const value = (test) => (key === "advice" ? ADVICE.indexOf(test.advice) : (test[key] ?? "\uffff"));
  const rising = (a, b) => (a > b) - (a < b);
  return (a, b) => rising(value(a), value(b)) * (descending ? -1 : 1) || a.rank - b.rank;
}

// Each choice says how many rows it would give. The chosen one is offered even if it gives none.
function offer(select, sizes, chosen) {
  const kept = sizes.filter(([value, size]) => size || value === chosen);
  select.replaceChildren(...kept.map(([value, size, label]) => new Option(label ?? `${value} (${size})`, value)));
  select.value = chosen;
}

function setUpTable(section) {
  const [search, view, more] = ["search", "view", "more"].map(byId);
  const headings = [...section.querySelectorAll("th[data-key]")];
  const body = section.querySelector("tbody");
  const firstView = tests.some((test) => test.troubled) ? "With failures" : EVERY_TEST;
  let drawn, found, order;

  // Only the rows in view are built, so that thousands of tests cost little.
  function addRows(count) {
    body.append(...found.slice(body.rows.length, body.rows.length + count).map(tableRow));
    more.hidden = found.length <= body.rows.length;
    byId("shown").textContent = found.length ? `${body.rows.length} of ${counted(found.length, "test")}.` : "No test matches.";
  }

  function draw(chosen) {
    const query = chosen.get("q") ?? "";
    const words = query.toLowerCase().split(/\s+/);
    const unchosen = query.trim() ? EVERY_TEST : firstView;
    const label = VIEWS.has(chosen.get("view")) ? chosen.get("view") : unchosen;
    const sorted = headings.some(({ dataset }) => dataset.key === chosen.get("sort")?.replace(/^-/, ""));
    order = sorted ? chosen.get("sort") : FIRST_ORDER;
    if (search.value !== query) search.value = query;
    // Opening a test leaves the rows be, so that the focus can return to its link.
    const wanted = JSON.stringify([query, label, order, chosen.get("owner"), chosen.get("cause")]);
    if (wanted === drawn) return;
    drawn = wanted;

    const named = tests.filter((test) => words.every((word) => test.words.includes(word)));
    const matchingBut = (ignored) =>
      named.filter((test) =>
        Object.entries(FACETS).every(([name, of]) => name === ignored || !chosen.get(name) || of(test).includes(chosen.get(name))),
      );
    const matching = matchingBut();
    offer(view, [...VIEWS].map(([name, belongs]) => [name, matching.filter(belongs).length]), label);
    for (const [name, of] of Object.entries(FACETS)) {
      const picked = chosen.get(name) ?? "";
      const sizes = new Map(picked ? [[picked, 0]] : []);
      for (const value of matchingBut(name).filter(VIEWS.get(label)).flatMap(of)) sizes.set(value, (sizes.get(value) ?? 0) + 1);
      const choices = [...sizes].sort().map(([value, size]) => [value, size, value === NONE ? `No ${name} (${size})` : null]);
      offer(byId(name), [["", 1, `Any ${name}`], ...choices], picked);
    }

    const [key, descending] = [order.replace(/^-/, ""), order.startsWith("-")];
    found = matching.filter(VIEWS.get(label)).sort(comparison(key, descending));
    body.replaceChildren();
    addRows(FIRST_ROWS);
    const elsewhere = query.trim() ? matching.length - found.length : 0;
    if (elsewhere) {
      const link = element("a", "", `“${EVERY_TEST}”`);
      link.href = `#${new URLSearchParams({ ...Object.fromEntries(chosen), view: EVERY_TEST, section: "" })}`;
      byId("shown").append(` ${elsewhere} more under `, link, ".");
    }
    for (const heading of headings) {
      if (heading.dataset.key !== key) heading.removeAttribute("aria-sort");
      else heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    }
  }

  for (const heading of headings) {
    heading.addEventListener("click", () => {
      const { key } = heading.dataset;
      const worstIsHighest = heading.classList.contains("number") || key === "advice";
      const descending = order.replace(/^-/, "") === key ? order === key : worstIsHighest;
      go({ sort: (descending ? "-" : "") + key });
    });
  }
  // Back undoes a search, not each letter of it.
  search.addEventListener("input", () => go({ q: search.value }, { replace: address().has("q") }));
  for (const name of ["view", ...Object.keys(FACETS)]) {
    byId(name).addEventListener("change", () => go({ [name]: byId(name).value }));
  }
  more.addEventListener("click", () => {
    const shown = body.rows.length;
    addRows(MORE_ROWS);
    body.rows[shown].querySelector("a").focus();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || byId("detail").open) return;
    event.preventDefault();
    search.focus();
  });
  byId("rounds-legend").hidden = !tests.some((test) => test.inRounds);
  followers.push(draw);
}

if (byId("tests")) setUpTable(byId("tests"));
