// The pie of the heaviest layers, and its threshold. Names reach the page only as text.
"use strict";
for (const section of document.querySelectorAll(".pie")) {
  const LABELLED_SHARE = 0.025, MOST_SLICES = 40;
  const { rows, whole, threshold } = JSON.parse(section.querySelector("script").textContent);
  const [slider, field] = section.querySelectorAll("input");
  const svg = section.querySelector("svg"), table = section.querySelector("table");
  const power = Math.max(0, Math.min(2, Math.floor(Math.log10(rows[0][2]) / 3)));
  const unit = ["ns", "us", "ms"][power], scale = 1000 ** power;

  const point = (turn, radius) => [Math.sin(2 * Math.PI * turn) * radius, -Math.cos(2 * Math.PI * turn) * radius];

  function shape(tag, attributes, text = "") {
    const made = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text;
  }

  function addSlice([name, type, ns, colour], number, start) {
    const share = ns / whole, kind = type === "operator" ? "" : type;
    const figures = [`${(ns / scale).toFixed(3)} ${unit}`, `${(100 * share).toFixed(1)}%`];
    // Two arcs, since one cannot be a whole circle.
    const [first, middle, last] = [0, 0.5, 1].map((part) => point(start + share * part, 100));
    const d = `M0 0L${first}A100 100 0 0 1 ${middle}A100 100 0 0 1 ${last}Z`;
    shape("path", { d, style: `fill:${colour}`, "data-tip": `${name} ${kind}: ${figures.join(", ")}` });
    const [x, y] = point(start + share / 2, 82);
    if (share >= LABELLED_SHARE) shape("text", { x, y }, number);
    table.append(element("tr", {},
      element("td", {}, element("span", { className: "chip", style: `background:${colour}` }, number)),
      element("td", { className: "text wraps" }, name, " ", element("span", { className: "quiet" }, kind)),
      ...figures.map((text) => element("td", {}, text))));
  }

  function draw(least) {
    const slices = rows.filter((row) => row[2] >= least);
    const crowd = slices.splice(MOST_SLICES), inCrowd = crowd.reduce((sum, row) => sum + row[2], 0);
    if (crowd.length) slices.push([`${crowd.length} more over the threshold`, "", inCrowd, "var(--grey)"]);
    const rest = slices.reduce((left, row) => left - row[2], whole);
    if (rest > 0.5) slices.push(["other", "", rest, "var(--rest)"]);
    svg.replaceChildren();
    table.replaceChildren();
    let start = 0;
    for (const [index, slice] of slices.entries()) {
      addSlice(slice, index + 1, start);
      start += slice[2] / whole;
    }
    slider.value = (100 * least) / whole;
    if (document.activeElement !== field) field.value = +(least / scale).toPrecision(3);
  }

  section.querySelector("output").textContent = unit;
  slider.oninput = () => draw((slider.value / 100) * whole);
  field.oninput = () => draw(field.value * scale);
  draw(threshold);
}
