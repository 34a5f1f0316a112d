// Draws the charts, in the page's own font and text colour.
(() => {
  const { color, fontFamily } = getComputedStyle(document.body);
  for (const figure of document.querySelectorAll("figure")) {
    const { data, layout } = JSON.parse(figure.querySelector("script").textContent);
    layout.font = { color, family: fontFamily, size: 12 };
    Plotly.newPlot(figure, data, layout, { displayModeBar: false, responsive: true });
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    for (const figure of document.querySelectorAll("figure")) {
      Plotly.relayout(figure, { "font.color": getComputedStyle(document.body).color });
    }
  });
})();
