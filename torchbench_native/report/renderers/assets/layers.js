// The layer table and the flame chart. Names reach the page only as text.
"use strict";
{
  const FIELDS = ["path", "type", "parent", "calls", "self", "total", "spread", "host", "share", "output",
    "parameters", "macs", "activations", "uncounted", "rate", "allocated", "peak", "bound", "limit", "backward"];
  // In the other columns, a module's figure includes those of the modules in it.
  const OWN_COLUMNS = ["self", "calls", "output", "rate", "limit"];
  const inNaturalOrder = new Intl.Collator("en", { numeric: true }).compare;
  const ROWS_AT_ONCE = 100, ROWS_UNFOLDED = 40, FLAME_ROW = 25, NARROWEST = 0.001;

  function scaled(value, unit = "") {
    if (!value) return "";
    const power = Math.max(0, Math.min(5, Math.floor(Math.log10(value) / 3)));
    const digits = power ? (value / 1000 ** power).toPrecision(3) : value;
    return `${Number(digits) >= 1000 ? Number(digits) : digits} ${["", ..."kMGTP"][power]}${unit}`.trim();
  }

  const percent = (share) => `${(100 * share).toFixed(1)}%`;

  function columnsFor(rows) {
    const longest = rows.reduce((most, row) => Math.max(most, row.total ?? 0), 1);
    const power = Math.min(2, Math.floor(Math.log10(longest) / 3));
    const unit = ["ns", "us", "ms"][power];
    const time = (ns) => (ns === null ? "" : (ns / 1000 ** power).toFixed(3));
    const columns = [
      ["total", `total ${unit}`, time],
      ["share", "share", percent, "the total, as a share of the whole call"],
      ["spread", "\u00b1", time, "half the interquartile range of the total time"],
      ["self", `self ${unit}`, time],
      ["backward", `backward ${unit}`, time, "the part of the total that its backward pass took"],
      ["host", `host ${unit}`, time],
      ["calls", "calls", (calls) => (calls === null ? "?" : String(+calls.toFixed(2)))],
      ["output", "output", (shapes) => shapes?.replace(/, .*/, ", \u2026") ?? ""],
      ["parameters", "params", (count) => scaled(count)],
      ["macs", "MACs", (count, row) => scaled(count) + (row.uncounted ? "+?" : ""), "+? marks operators without a formula"],
      ["activations", "activations", (count) => scaled(count)],
      ["rate", "GFLOP/s", (rate) => (rate ? String(+rate.toPrecision(3)) : "")],
      ["allocated", "allocated", (bytes) => scaled(bytes, "B")],
      ["peak", "peak", (bytes) => scaled(bytes, "B"), "peak memory, above the level when the layer was entered"],
      ["limit", "of limit", (share, row) => (row.bound ? `${Math.round(100 * share)}% ${row.bound}` : "")],
    ];
    const timed = rows.some((row) => row.total);
    return columns
      .filter(([key]) => rows.some((row) => row[key] || (key === "macs" && row.uncounted)))
      .filter(([key]) => key !== "activations" || !timed)
      .map(([key, title, write, tip]) => ({ key, title, write, tip }));
  }

  function treeOf(packed) {
    const rows = packed.map((values) => Object.fromEntries(FIELDS.map((key, i) => [key, values[i]])));
    const levels = [];
    for (const row of rows) {
      const parent = (row.parent = rows[row.parent]);
      row.children = [];
      row.level = parent ? parent.level + 1 : 0;
      row.name = (parent?.path ? row.path.slice(parent.path.length + 1) : row.path) || "(root)";
      row.kind = row.type === "operator" || row.type === row.path ? "" : row.type;
      parent?.children.push(row);
      levels.push(row.level);
    }
    const deepest = levels.sort((a, b) => a - b)[ROWS_UNFOLDED] ?? Infinity;
    for (const row of rows) row.open = row.level < Math.max(1, deepest - 1);
    return { rows, roots: rows.filter((row) => !row.parent), columns: columnsFor(rows) };
  }

  function setUpTable(section, trees) {
    const part = (selector) => section.querySelector(selector);
    let tree, sort, most;

    function ordered(rows) {
      if (!sort) return rows;
      const isText = sort.key === "path" || sort.key === "output";
      const compare = isText ? (a, b) => inNaturalOrder(a ?? "", b ?? "") : (a, b) => (a ?? -1) - (b ?? -1);
      return [...rows].sort((a, b) => sort.sign * compare(a[sort.key], b[sort.key]));
    }

    const isRanking = () => sort && sort.key !== "path";
    const leavesOutParents = () => isRanking() && !OWN_COLUMNS.includes(sort.key);

    // A search or a ranking is a flat list of the whole model.
    function visible(query) {
      if (query) return ordered(tree.rows.filter((row) => `${row.path} ${row.type}`.toLowerCase().includes(query)));
      if (isRanking()) return ordered(tree.rows.filter((row) => !(leavesOutParents() && row.children.length)));
      const found = [], pending = [...ordered(tree.roots)].reverse();
      while (pending.length) {
        const row = pending.pop();
        found.push(row);
        if (row.open) for (const child of [...ordered(row.children)].reverse()) pending.push(child);
      }
      return found;
    }

    function nameCell(row, flat, index) {
      const cell = element("td", { className: "text" });
      if (!flat && tree.roots.length < tree.rows.length) {
        cell.style.paddingLeft = `calc(4px + ${row.level} * var(--indent))`;
        const toggle = () => {
          row.open = !row.open;
          drawRows();
          part("tbody").children[index].querySelector("button").focus();
        };
        const fold = { className: "fold", ariaExpanded: row.open, ariaLabel: `Fold ${row.name}`, onclick: toggle };
        cell.append(row.children.length ? element("button", fold) : element("span", { className: "leaf" }));
      }
      cell.append(flat ? row.path || row.name : row.name, " ", element("span", { className: "quiet" }, row.kind));
      return cell;
    }

    function drawRows() {
      const query = part("input").value.trim().toLowerCase();
      const rows = visible(query);
      part("tbody").replaceChildren(...rows.slice(0, most).map((row, index) => {
        const cells = tree.columns.map(({ key, write }) => {
          const cell = element("td", {}, write(row[key], row));
          if (key === "share") Object.assign(cell, { className: "share", style: `--share:${percent(row.share)}` });
          if (key === "output" && row.output?.includes(",")) cell.dataset.tip = row.output;
          return cell;
        });
        return element("tr", {}, nameCell(row, query || isRanking(), index), ...cells);
      }));
      const count = (n) => n.toLocaleString("en");
      const isTree = tree.rows.some((row) => row.level > 1);
      const hasSelfTime = tree.columns.some((column) => column.key === "self");
      const advice = hasSelfTime ? "Sort by self time to rank all modules." : "Unfold all to see their parents.";
      const why = isTree && !query && leavesOutParents() ? ` (leaf modules only). ${advice}` : "";
      part(".tally").textContent = `${count(Math.min(most, rows.length))} of ${count(tree.rows.length)} rows${why}`;
      part(".more").hidden = rows.length <= most;
    }

    function drawHeader() {
      const cells = [{ key: "path", title: "layer" }, ...tree.columns].map(({ key, title, tip }) => {
        const button = element("button", {}, title);
        if (tip) button.dataset.tip = tip;
        const cell = element("th", { scope: "col", className: key === "path" ? "text" : "" }, button);
        if (sort?.key === key) cell.ariaSort = "descending";
        // Clicks cycle through the most useful direction, its reverse, and the model's own order.
        const first = key === "path" ? 1 : -1;
        button.onclick = () => {
          sort = sort?.key !== key ? { key, sign: first } : sort.sign === first ? { key, sign: -first } : null;
          for (const other of cells) other.ariaSort = null;
          if (sort) cell.ariaSort = sort.sign < 0 ? "descending" : "ascending";
          drawRows();
        };
        return cell;
      });
      part("thead").replaceChildren(element("tr", {}, ...cells));
    }

    function choose(name) {
      tree = trees[name];
      const flat = tree.roots.length === tree.rows.length;
      const key = tree.rows.some((row) => row.total) ? "total" : "macs";
      sort = flat || name === "Operators" ? { key, sign: -1 } : null;
      most = ROWS_AT_ONCE;
      part(".folds").hidden = flat;
      for (const tab of part(".tabs").children) tab.ariaPressed = tab.textContent === name;
      drawHeader();
      drawRows();
    }

    const names = Object.keys(trees);
    part(".tabs").append(...names.map((name) => element("button", { onclick: () => choose(name) }, name)));
    part("input").oninput = drawRows;
    part(".more").onclick = () => {
      most += 5 * ROWS_AT_ONCE;
      drawRows();
    };
    part(".folds").onclick = (e) => {
      for (const row of tree.rows) row.open = "open" in e.target.dataset || !row.parent;
      sort = null;
      drawHeader();
      drawRows();
    };
    choose(names[0]);
  }

  function setUpFlame(chart, tree, colourOf) {
    const key = tree.rows.some((row) => row.total) ? "total" : "macs";
    const weigh = (row) => row[key] ?? 0;
    const top = { children: tree.roots, [key]: tree.roots.reduce((sum, row) => sum + weigh(row), 0) };
    const wayBack = chart.previousElementSibling, earlier = [];
    let zoomed = top, cells = new Map();

    function add(row, left, width, className = "") {
      const text = width > 0.02 ? `${row.name} ${row.kind}` : "";
      const cell = element("button", { className, tabIndex: -1, ariaLabel: `${row.path || row.name} ${row.kind}` }, text);
      cell.style = `left:${100 * left}%;width:${100 * width}%;top:${FLAME_ROW * row.level}px;background:${colourOf(row)}`;
      const facts = tree.columns.map(({ key, title, write }) => [title, write(row[key], row)]);
      cell.dataset.tip = [cell.ariaLabel, ...facts.filter(([, v]) => v).map((fact) => fact.join(": "))].join("\n");
      // A double click's second half would land on whichever layer the first has moved there.
      cell.onclick = (e) => e.detail < 2 && zoomTo(row);
      cell.onkeydown = (e) => move(e, row);
      cells.set(row, cell);
    }

    function place(parent, left) {
      for (const row of parent.children) {
        const width = weigh(row) / weigh(zoomed);
        if (width >= NARROWEST) {
          add(row, left, width);
          place(row, left);
        }
        left += width;
      }
    }

    function focus(row) {
      for (const [each, cell] of cells) cell.tabIndex = each === row ? 0 : -1;
      cells.get(row).focus({ preventScroll: true });
    }

    function move(e, row) {
      const peers = [...cells.keys()].filter((each) => each.level === row.level);
      const target = {
        ArrowUp: row.parent,
        ArrowDown: row.children.find((child) => cells.has(child)),
        ArrowLeft: peers[peers.indexOf(row) - 1],
        ArrowRight: peers[peers.indexOf(row) + 1],
      };
      if (e.key in target) e.preventDefault();
      if (cells.has(target[e.key])) focus(target[e.key]);
    }

    function draw(row, focused) {
      zoomed = row;
      cells = new Map();
      for (let each = row; each && each !== top; each = each.parent) add(each, 0, 1, each === row ? "" : "above");
      place(row, 0);
      const levels = [...cells.keys()].reduce((most, each) => Math.max(most, each.level + 1), 0);
      chart.style.height = `${Math.max(FLAME_ROW * levels, chart.offsetHeight)}px`;
      chart.replaceChildren(...cells.values());
      wayBack.classList.toggle("idle", row === top);
      wayBack.lastChild.textContent = row.path || row.name;
      while (focused && !cells.has(focused)) focused = focused.parent;
      if (focused) focus(focused);
      else if (chart.firstChild) chart.firstChild.tabIndex = 0;
    }

    function zoomTo(row) {
      const isAbove = row.level <= zoomed.level;
      if (!isAbove) earlier.push(zoomed);
      while (isAbove && earlier.at(-1)?.level >= row.level) earlier.pop();
      draw(row, row);
    }

    function zoomOut() {
      if (zoomed !== top) draw(earlier.pop() ?? top, zoomed);
    }

    wayBack.firstChild.onclick = zoomOut;
    // A click does not give a button the focus in every browser.
    addEventListener("keydown", (e) => {
      if (e.key === "Escape" && e.target.closest(".layers, body").contains(chart) && !e.target.matches("input")) zoomOut();
    });
    draw(top);
  }

  for (const section of document.querySelectorAll(".layers")) {
    const data = JSON.parse(section.querySelector("script").textContent);
    const trees = Object.fromEntries(Object.entries(data.tables).map(([name, rows]) => [name, treeOf(rows)]));
    const colours = new Map(data.colours);
    const colourOf = (row) => colours.get(row.type === "operator" ? row.path : row.type) ?? data.other;
    setUpTable(section, trees);
    setUpFlame(section.querySelector(".flame"), Object.values(trees)[0], colourOf);
  }
}
