// Tooltips, the theme, printing, and what the other scripts share.
"use strict";

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

{
  const tip = document.getElementById("tip");
  const root = document.documentElement;

  function show(target, x, y) {
    tip.hidden = !target;
    if (!target) return;
    tip.textContent = target.dataset.tip;
    const below = y + 16 + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.max(8, Math.min(x + 12, innerWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${below ? y + 16 : y - tip.offsetHeight - 12}px`;
  }

  function showBeside(target) {
    const box = target?.getBoundingClientRect();
    show(target, box?.left + Math.min(box?.width / 2, 80), box?.bottom - 12);
  }

  // The keyboard's focus scrolls the page, and its tooltip follows. Any other one closes.
  addEventListener("scroll", () => {
    const focused = document.querySelector(".pointed, [data-tip]:focus-visible");
    showBeside(tip.textContent === focused?.dataset.tip && !tip.hidden ? focused : null);
  }, true);

  const showAtPointer = (e) => show(e.target.closest?.("[data-tip]"), e.clientX, e.clientY);
  addEventListener("pointermove", showAtPointer);
  // A tap moves the focus, which hides the tooltip. Its click comes after that.
  addEventListener("click", (e) => e.detail && showAtPointer(e));
  addEventListener("focusin", (e) => {
    if (e.target.matches(":focus-visible")) showBeside(e.target.closest("[data-tip]"));
  });
  addEventListener("focusout", () => {
    document.querySelector(".pointed")?.classList.remove("pointed");
    show(null);
  });

  // A chart is one tab stop, and the arrow keys step through its parts.
  addEventListener("keydown", (e) => {
    if (e.key === "Escape") show(null);
    const step = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[e.key];
    if (!step || !e.target.matches(".stepped")) return;
    const parts = [...e.target.querySelectorAll("[data-tip]")].sort((a, b) => a.offsetLeft - b.offsetLeft);
    const index = parts.findIndex((part) => part.matches(".pointed"));
    const next = parts[Math.max(0, Math.min(parts.length - 1, index + step))];
    parts[index]?.classList.remove("pointed");
    next?.classList.add("pointed");
    showBeside(next);
    e.preventDefault();
  });

  // A browser may block localStorage for a local file. The theme then lasts until a reload.
  function remembered(theme) {
    try {
      if (theme) localStorage.setItem("torchbench-theme", theme);
      return localStorage.getItem("torchbench-theme");
    } catch {
      return null;
    }
  }

  if (remembered()) root.dataset.theme = remembered();
  document.getElementById("theme").addEventListener("click", () => {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
    remembered(root.dataset.theme);
  });
  addEventListener("beforeprint", () => {
    for (const folded of document.querySelectorAll("details")) folded.open = true;
  });
}

// A phone shows no scroll bars, so a table says what lies beyond its edges.
for (const box of document.querySelectorAll(".scroll:has(table)")) {
  const sign = element("p", { className: "beyond quiet control", hidden: true });
  const look = new ResizeObserver(() => {
    const more = [box.scrollWidth > box.clientWidth + 1 && "columns \u2192", box.scrollHeight > box.clientHeight + 1 && "rows \u2193"];
    sign.hidden = !more.some(Boolean);
    sign.textContent = `Scroll for more ${more.filter(Boolean).join(" and ")}`;
  });
  box.before(sign);
  for (const each of [box, box.firstElementChild]) look.observe(each);
}

// A trace's overview zooms around the middle of what is in view.
for (const card of document.querySelectorAll(".lanes")) {
  const view = card.querySelector(".scroll");
  card.querySelector("input").addEventListener("input", (e) => {
    const middle = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    view.firstElementChild.style.width = `${100 * 2 ** e.target.value}%`;
    view.scrollLeft = middle * view.scrollWidth - view.clientWidth / 2;
  });
}
