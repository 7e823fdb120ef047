// A line chart of the last few minutes. Pointing at it shows the figures of that moment.

import { NONE, box, duration, element, update } from "./parts.js";

const SPANS = [60, 120, 300, 600];

/** @typedef {{seconds: number}} Step The growth of each total since the sample before. */

/** The first of 1, 2, 4, 10, 20, 40… times a power of `base` that reaches `value`. */
function ceiling(value, base) {
  for (let unit = 1; ; unit *= base) {
    const round = [1, 2, 4, 10, 20, 40, 100, 200, 400].find((it) => it * unit >= value);
    if (round) return round * unit;
  }
}

/**
 * @param {{title: string, format: (value: number) => string, base: number,
 *   lines: {name: string, value: (step: Step) => number}[]}} chart
 */
export function makeChart({ title, format, base, lines }) {
  const [legend, values, times] = ["legend", "axis.values", "axis.times"].map((it) => box(`div.${it}`));
  const shape = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title };
  const plot = element("svg", shape);
  const when = box("span.faint");
  /** @type {(Step & {age: number})[]} */
  let steps = [];
  /** @type {number | null} From 0 at the left edge to 1 at the right. */
  let pointer = null;

  function draw() {
    const span = SPANS.find((it) => it >= (steps[0]?.age ?? 0)) ?? SPANS.at(-1);
    const shown = steps.filter((step) => step.age <= span);
    const top = ceiling(Math.max(0, ...lines.flatMap((line) => shown.map(line.value))), base);
    const x = (step) => (100 - (100 * step.age) / span).toFixed(2);
    const chosen = pointer === null ? shown.at(-1) : shown.find((it) => it.age <= (1 - pointer) * span + 1);
    const paths = lines.map((line, at) => {
      const points = shown.map((step) => `${x(step)},${(100 - (100 * line.value(step)) / top).toFixed(2)}`);
      const d = `M${points.join("L")}`;
      return points.length > 1 ? [
        element(`path.area.series-${at}`, { d: `${d}V100H${x(shown[0])}Z` }),
        element(`path.line.series-${at}`, { d }),
      ] : [];
    });
    const cursor = pointer !== null && chosen;
    update(plot, element("path", { d: "M0,0H100M0,50H100M0,100H100" }), ...paths.reverse().flat(),
      cursor && element("path.cursor", { d: `M${x(chosen)},0V100` }));
    update(when, cursor && `${duration(chosen.age)} ago`);
    update(values, ...[top, top / 2, 0].map((it) => box("span", format(it))));
    update(times, ...[`${duration(span)} ago`, duration(span / 2), "now"].map((it) => box("span", it)));
    update(legend, ...lines.map((line, at) =>
      box(`span.series-${at}`, `${line.name} `, box("b", chosen ? format(line.value(chosen)) : NONE))));
  }

  plot.addEventListener("pointermove", (event) => {
    const { left, width } = plot.getBoundingClientRect();
    pointer = (event.clientX - left) / width;
    draw();
  });
  plot.addEventListener("pointerleave", () => {
    pointer = null;
    draw();
  });
  return {
    card: box("section.card.chart", box("div.heading", box("h2", title), when), legend, box("div.plot", values, plot, times)),
    show(newSteps) {
      steps = newSteps;
      draw();
    },
  };
}
