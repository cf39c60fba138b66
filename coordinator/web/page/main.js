// Keeps the page current, and says so when it is not.

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
const STORED_KEY = "lockstep-view-key";

const byId = (id) => document.getElementById(id);

let key = null;
let lastSeen = null;
let round = 0;
let timer = null;

function setKey(next) {
  key = next;
  try {
    if (key) sessionStorage.setItem(STORED_KEY, key);
    else sessionStorage.removeItem(STORED_KEY);
  } catch {
    // A browser may forbid storage. The key then lasts until a reload.
  }
}

function storedKey() {
  try {
    return sessionStorage.getItem(STORED_KEY);
  } catch {
    return null;
  }
}

// A screen reader announces every write to a live region, even of the same text.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function showLink(state, text, trouble = "") {
  byId("link").className = state;
  setText("link", text);
  setText("trouble", trouble);
  byId("trouble").hidden = !trouble;
  byId("overview").classList.toggle("stale", state === "lost");
  byId("sign-in").hidden = state !== "locked";
  byId("sign-out").hidden = !key;
}

function showOverview(overview) {
  updateChildren(byId("overview"), overviewParts(overview));
  setText("identity", `${overview.address} · up ${duration(between(overview.started, overview.now))}`);
  byId("identity").title = overview.build;
  document.title = `${whole(overview.counts.running)} running, ${whole(overview.counts.queued)} queued · Lockstep`;
  lastSeen = new Date();
  showLink("live", "Live");
}

function showTrouble(cause) {
  const age = lastSeen ? ` What follows is from ${lastSeen.toLocaleString()}.` : "";
  document.title = "No answer · Lockstep";
  showLink("lost", "No answer", `${cause} Trying again.${age}`);
}

function showSignIn(refusal) {
  setKey(null);
  lastSeen = null;
  byId("overview").replaceChildren();
  byId("identity").removeAttribute("title");
  setText("identity", "");
  setText("refusal", refusal);
  document.title = "Sign in · Lockstep";
  showLink("locked", "Signed out");
  byId("secret").focus();
}

// The status is 0 if nothing came.
async function fetchOverview() {
  try {
    const response = await fetch("overview.json", {
      headers: key ? { Authorization: `Bearer ${key}` } : {},
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    return { status: response.status, overview: response.ok ? await response.json() : null };
  } catch {
    return { status: 0 };
  }
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const { status, overview } = await fetchOverview();
  if (mine !== round) return;
  if (status === 401) return showSignIn(key ? "That is not this cluster's token or view key." : "");
  // A hidden tab costs the coordinator nothing.
  timer = setTimeout(() => (document.hidden ? showLink("paused", "Paused") : refresh()), REFRESH_MS);
  if (status === 0) return showTrouble("The coordinator cannot be reached.");
  if (!overview) return showTrouble(`The coordinator does not answer (HTTP ${status}).`);
  try {
    showOverview(smoothed(overview));
  } catch (error) {
    showTrouble(`The coordinator's answer cannot be shown (${error.message}). Reload the page.`);
  }
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(viewKey(byId("secret").value.trim()));
  byId("secret").value = "";
  setText("refusal", "");
  refresh();
});
byId("sign-out").addEventListener("click", () => {
  setKey(null);
  refresh();
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && byId("sign-in").hidden) refresh();
});

key = storedKey();
refresh();
