// Reloads the page once the server renders other content for its URL.
const POLL_INTERVAL_MS = 3000;
const getContent = (page) => page.querySelector("main")?.textContent;

async function reloadIfChanged() {
  if (document.hidden) return;
  const response = await fetch(location.href);
  if (response.status >= 500) return;
  const page = new DOMParser().parseFromString((await response.text()).replace(/<style.*?<\/style>/s, ""), "text/html");
  if (getContent(page) !== getContent(document)) location.reload();
}

async function pollPage() {
  await reloadIfChanged().catch(() => null); // a network error is retried at the next interval
  setTimeout(pollPage, POLL_INTERVAL_MS);
}
setTimeout(pollPage, POLL_INTERVAL_MS);
