// Shows the figures under the pointer. The page is whole without it.
const tip = document.getElementById("tip");
const commas = (step) => Number(step).toLocaleString("en-US");

for (const svg of document.querySelectorAll("figure svg")) {
  const series = [...svg.querySelectorAll(".series")].map(({ dataset }) => ({
    name: dataset.name,
    readings: dataset.readings.split(";").filter(Boolean).map((reading) => reading.split("|")),
  }));

  svg.addEventListener("pointermove", (pointer) => {
    const { x } = new DOMPoint(pointer.clientX, pointer.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const distance = (reading) => Math.abs(reading[0] - x);
    const closer = (a, b) => (distance(b) < distance(a) ? b : a);
    const nearest = series.map(({ readings }) => readings.reduce(closer));
    const best = nearest.reduce(closer);

    tip.textContent = nearest
      .flatMap((reading, run) => {
        if (distance(reading) > distance(best) + 8) return [];
        const [, first, last, mean, least, most] = reading;
        const name = series.length > 1 ? `${series[run].name}, ` : "";
        const steps = first === last ? `step ${commas(last)}` : `steps ${commas(first)} to ${commas(last)}`;
        return `${name}${steps}: ${mean}${least ? ` (${least} to ${most})` : ""}`;
      })
      .join("\n");
    tip.hidden = false;
    tip.style.left = `${Math.max(0, Math.min(pointer.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${pointer.clientY + 18}px`;
    svg.querySelector(".cursor").setAttribute("transform", `translate(${best[0]})`);
  });
  svg.addEventListener("pointerleave", () => (tip.hidden = true));
}
