// Copies the code, and reloads the page once there is something new to show.
const { stage, stageUrl, version } = document.getElementById("pix-watch").dataset;
const copy = document.getElementById("pix-copy");
const text = document.getElementById("pix-text");

if (copy) {
  copy.hidden = false;
  copy.addEventListener("click", async () => {
    text.select();
    // There is no clipboard API over plain HTTP, nor in some e-mail apps' browsers.
    const write = async () => navigator.clipboard.writeText(text.value);
    const isCopied = await write().then(() => true, () => document.execCommand("copy"));
    const status = document.getElementById("pix-copied");
    status.textContent = isCopied ? status.dataset.text : "";
  });
}

async function look() {
  if (document.hidden) return; // as it is while the bank's app is open
  const response = await fetch(stageUrl).catch(() => null);
  if (!response?.ok) return;
  if ((await response.text()) !== stage || response.headers.get("X-Version") !== version) location.reload();
}
setInterval(look, 3000);
document.addEventListener("visibilitychange", look);
