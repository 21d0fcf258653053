// Precision and recall at the threshold that the reader chooses.
const counts = JSON.parse(byId("counts").textContent);

function showThreshold() {
  const threshold = Number(byId("cut").value);
  const step = Math.round(threshold * (counts.flagged.length - 1));
  const [flagged, right, all] = [counts.flagged[step], counts.right[step], counts.right[0]];
  const share = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "undefined");
  byId("cut-value").textContent = `${(100 * threshold).toFixed(1)}%`;
  byId("cut-result").textContent =
    `That flags ${flagged.toLocaleString("en")} of ${counts.flagged[0].toLocaleString("en")}. ` +
    `Precision is ${share(right, flagged)}, and recall is ${share(right, all)}.`;
}

if (counts) {
  byId("cut").addEventListener("input", showThreshold);
  showThreshold();
}
