// Tooltips, the theme, and printing.
"use strict";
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

  for (const type of ["pointermove", "pointerdown"]) {
    addEventListener(type, (e) => show(e.target.closest?.("[data-tip]"), e.clientX, e.clientY));
  }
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
    const step = { ArrowLeft: -1, ArrowRight: 1 }[e.key];
    if (!step || !e.target.matches(".stepped")) return;
    const parts = [...e.target.querySelectorAll("[data-tip]")];
    const index = parts.findIndex((part) => part.matches(".pointed"));
    const next = parts[Math.max(0, Math.min(parts.length - 1, index + step))];
    parts[index]?.classList.remove("pointed");
    next?.classList.add("pointed");
    showBeside(next);
    e.preventDefault();
  });

  document.getElementById("theme").addEventListener("click", () => {
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
  });
  addEventListener("beforeprint", () => {
    for (const folded of document.querySelectorAll("details")) folded.open = true;
  });
}
