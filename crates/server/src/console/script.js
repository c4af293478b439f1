// Passkeys, the two steps of signing, and lists that keep themselves current. Pages are drawn on the server.
const POLL_MS = 2000;
const ROWS_ENOUGH = 50;
const $ = (selector, within = document) => within.querySelector(selector);
const utf8 = (text) => new TextEncoder().encode(text);
const base64 = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

async function post(path, body = {}) {
  const response = await fetch(`/console/${path}`, { method: "POST", body: JSON.stringify(body) });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

// Unlike `fetch`, this gives a parsed page, so no text is ever assigned as markup.
const load = (url) =>
  new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "document", onerror: reject });
    request.onload = () => (request.status === 200 ? resolve(request.response) : reject(request.status));
    request.open("GET", url);
    request.send();
  });

// Runs `work`, and says beside the control what went wrong.
async function attempt(within, control, work) {
  const problem = $(".problem", within);
  problem.textContent = "";
  if (control) control.disabled = true;
  try {
    await work();
  } catch ({ name, message }) {
    const text = name === "NotAllowedError" ? "the passkey was not used" : name === "TypeError" ? "the gate did not answer" : message;
    problem.textContent = `${text[0].toUpperCase()}${text.slice(1)}.`;
  } finally {
    if (control) control.disabled = false;
  }
}

// The challenge is the hash of the very text that is shown.
async function assert(namespace, text, only) {
  const challenge = await crypto.subtle.digest("SHA-256", utf8(`${namespace}\n${text}`));
  const allowCredentials = only ? [{ type: "public-key", id: new Uint8Array(JSON.parse(only)) }] : [];
  const credential = await navigator.credentials.get({ publicKey: { challenge, allowCredentials, userVerification: "required" } });
  const { authenticatorData, clientDataJSON, signature } = credential.response;
  return [credential, [authenticatorData, clientDataJSON, signature].map(base64).join(" ")];
}

function signedIn({ proof }, credential) {
  localStorage.proof = proof;
  localStorage.credential = credential ? JSON.stringify([...new Uint8Array(credential.rawId)]) : "";
}

// A link's secret is in its fragment, which no server's log has.
const secret = location.hash.slice(1);
const onClick = (id, work) => $(id)?.addEventListener("click", ({ target }) => attempt(target.closest("dialog, main") ?? document, target, work));

if ($("#entering")) {
  attempt(document, null, async () => {
    signedIn(await post("enter", { secret }));
    location.replace("/console");
  });
}

if ($("#invitation")) {
  attempt(document, null, async () => {
    const { name, roles, project, handle } = await post("invitation", { secret });
    const place = project || "this gate";
    $("#invitation").textContent = roles ? `You are invited to ${place} as ${name} (${roles}).` : `This adds a passkey for ${name} on ${place}.`;
    $("#join").hidden = false;
    onClick("#join", async () => {
      const publicKey = {
        rp: { name: "Lychgate" },
        user: { id: utf8(handle), name: `${name} (${place})`, displayName: name },
        challenge: crypto.getRandomValues(new Uint8Array(32)),
        pubKeyCredParams: [-7, -8, -257].map((alg) => ({ type: "public-key", alg })),
        authenticatorSelection: { residentKey: "required", userVerification: "required" },
      };
      const credential = await navigator.credentials.create({ publicKey });
      signedIn(await post("join", { secret, public: base64(credential.response.getPublicKey()) }), credential);
      location.replace(roles === "bearer" ? "/console/refusals" : "/console");
    });
  });
}

onClick("#sign-in", async () => {
  const { text } = await post("challenge");
  const [credential, assertion] = await assert("lychgate-console", text);
  const handle = new TextDecoder().decode(credential.response.userHandle);
  signedIn(await post("sign-in", { text, handle, assertion }), credential);
  location.reload();
});

$("#sign-out")?.addEventListener("click", async () => {
  await post("sign-out");
  localStorage.clear();
  location.assign("/console");
});

let prepared;
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches(".act")) return;
  event.preventDefault();
  attempt(form, null, async () => {
    prepared = await post("prepare", Object.fromEntries(new FormData(form)));
    for (const part of ["title", "meaning", "summary", "text"]) $(`#confirm-${part}`).textContent = prepared[part];
    $("#confirm-arguments").replaceChildren(form.closest("article, .trace")?.querySelector(".arguments")?.cloneNode(true) ?? "");
    $("#confirm-sign").textContent = prepared.by_passkey ? "Sign with my passkey" : "Sign with my key";
    $("#confirm .problem").textContent = "";
    $("#confirm").showModal();
  });
});
$("#confirm-cancel")?.addEventListener("click", () => $("#confirm").close());
onClick("#confirm-sign", async () => {
  const { text, by_passkey } = prepared;
  const [, assertion] = by_passkey ? await assert("lychgate", text, localStorage.credential) : [];
  sessionStorage.said = (await post("submit", { text, assertion, proof: localStorage.proof ?? "" })).said;
  history.scrollRestoration = "manual";
  location.reload();
});

if ($("#said") && sessionStorage.said) {
  Object.assign($("#said"), { hidden: false, textContent: sessionStorage.said });
  delete sessionStorage.said;
}

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
function localised(page) {
  for (const time of page.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    if (!isNaN(moment)) Object.assign(time, { textContent: clock.format(moment), title: time.dateTime });
  }
  return page;
}
localised(document);

function replaceIfChanged(selector, page) {
  if ($(selector).textContent !== $(selector, page).textContent) $(selector).replaceChildren(...$(selector, page).childNodes);
}

// New items go at the end and answered ones stay in place, so nothing moves under a finger.
async function refreshInbox() {
  try {
    const page = localised(await load("/console"));
    const waiting = new Map([...$("#inbox", page).children].map((card) => [card.id, card]));
    document.title = `${waiting.size ? `(${waiting.size}) ` : ""}Inbox · Lychgate`;
    for (const card of $("#inbox").children) {
      const standing = waiting.get(card.id)?.querySelector(".standing");
      if (standing) $(".standing", card).replaceChildren(...standing.childNodes);
      const isOver = !waiting.delete(card.id);
      card.classList.toggle("over", isOver);
      for (const answers of card.querySelectorAll(".answers")) answers.inert = isOver;
    }
    $("#inbox").append(...waiting.values());
    replaceIfChanged("#inbox-end", page);
  } catch (status) {
    if (status === 401) return location.reload();
    $("#inbox-end").textContent = "The gate is not answering, so this list may be out of date.";
  }
  setTimeout(refreshInbox, POLL_MS);
}
if ($("#inbox")) setTimeout(refreshInbox, POLL_MS);

// The server searches for a moment at a time. This goes on until there is a page's worth.
async function lookFurther(wanted) {
  do {
    const page = localised(await load($("#older").href));
    $("#rows").append(...$("#rows", page).children);
    $("#rows-end").replaceChildren(...($("#rows").children.length ? $("#rows-end", page).querySelectorAll(".more") : $("#rows-end", page).childNodes));
  } while ($("#older[data-short]") && $("#rows").children.length < wanted);
}
if ($("#older[data-short]")) lookFurther(ROWS_ENOUGH);
