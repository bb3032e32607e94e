// Sends the form without leaving the page, so that the chosen file stays chosen, and shows the progress meanwhile.
const form = document.getElementById("import");
const { file, bar, progress, trouble, outcome } = Object.fromEntries(
  ["file", "bar", "progress", "trouble", "outcome"].map((id) => [id, document.getElementById(id)]),
);
let isBusy = false;

function showProgress({ stage, done, total }) {
  if (!stage) return;
  const count = [done, total].filter(Boolean).map((n) => n.toLocaleString(document.documentElement.lang));
  bar.labels[0].textContent = `${stage}… ${count.join(" / ")}`;
  if (total) Object.assign(bar, { max: total, value: done });
  else bar.removeAttribute("value");
}

async function send(body) {
  const headers = { Accept: "application/x-ndjson" };
  const response = await fetch(form.action, { method: "POST", body, headers });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const message of lines.map((line) => JSON.parse(line))) {
      if (message.location) return location.assign(message.location);
      if (message.html) {
        outcome.innerHTML = message.html;
        return (outcome.querySelector("[aria-invalid]") ?? outcome).focus();
      }
      showProgress(message);
    }
  }
  throw new Error("The answer ended early.");
}

function removeVerdict() {
  for (const element of outcome.querySelectorAll("[data-verdict]")) element.remove();
}

// A browser refuses to read a file that was saved after it was chosen.
function isFileReadable() {
  return file.files[0].slice(0, 1).arrayBuffer().then(() => true, () => false);
}

function requestFileAgain() {
  file.value = ""; // otherwise choosing the same path fires no change event
  removeVerdict();
  trouble.textContent = form.dataset.changed;
  file.focus();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isBusy) return;
  trouble.textContent = file.files[0].size > form.dataset.maxBytes ? form.dataset.tooLarge : "";
  if (trouble.textContent) return;
  isBusy = true;
  progress.hidden = false;
  progress.scrollIntoView({ block: "nearest" });
  showProgress({ stage: form.dataset.sending });
  try {
    await send(new FormData(form, event.submitter));
  } catch {
    if (await isFileReadable()) trouble.textContent = form.dataset.failed;
    else requestFileAgain();
  }
  isBusy = false;
  progress.hidden = true;
});

// A verdict holds only for the file and the options that were checked.
form.addEventListener("change", (event) => {
  removeVerdict();
  if (event.target !== file) return;
  trouble.textContent = "";
  // The mapping carries over to the new file, so it is shown.
  const columns = outcome.querySelector("[data-columns]");
  if (columns) columns.open ||= [...columns.querySelectorAll("select")].some((select) => select.value);
});
