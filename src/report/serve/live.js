// Keeps the served report up to date. All markup comes from the server, which has escaped it.
"use strict";

const PAUSE_MS = 1000;
const LONGEST_WAIT_MS = 60000;
const element = (id) => document.getElementById(id);

async function load(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(LONGEST_WAIT_MS) });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return new DOMParser().parseFromString(text, "text/html");
}

// The page's policy allows no style in its markup.
function drawBars() {
  for (const bar of document.querySelectorAll("[data-width]")) bar.style.width = `${bar.dataset.width}%`;
}

// Makes a change, and then scrolls what the reader was looking at back to where it was.
function keepingPlace(change) {
  const parts = [...document.querySelectorAll("#report :is(h2, details, .row)[id]")];
  const isReading = element("report").getBoundingClientRect().top < innerHeight / 2 && scrollY > 0;
  const next = parts.find((part) => part.getBoundingClientRect().bottom > 0);
  const anchor = isReading && (next ?? parts.at(-1));
  const before = anchor && anchor.getBoundingClientRect().top;
  change();
  const after = anchor && element(anchor.id);
  if (!after) return;
  after.closest(".batch")?.classList.add("laid-out");
  scrollBy(0, after.getBoundingClientRect().top - before);
}

function replace(id, page) {
  const [old, fresh] = [element(id), page.getElementById(id)];
  for (const details of fresh.querySelectorAll("details[id]")) {
    details.open = element(details.id)?.open ?? details.open;
  }
  if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
}

async function refresh() {
  try {
    const status = await load("/status");
    const isCurrent = status.getElementById("status").dataset.version === element("status").dataset.version;
    const page = isCurrent ? status : await load(location.pathname + location.search);
    keepingPlace(() => {
      replace("status", page);
      if (!isCurrent) replace("report", page);
    });
    drawBars();
    element("offline").hidden = true;
  } catch (error) {
    element("offline").textContent = `This page is out of date: ${error.message}`;
    element("offline").hidden = false;
  }
  setTimeout(refresh, PAUSE_MS);
}

drawBars();
setTimeout(refresh, PAUSE_MS);
