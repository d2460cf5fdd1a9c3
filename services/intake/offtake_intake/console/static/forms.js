// Sends each form once, and loses nothing that was typed into it.

const ended = document.getElementById("ended");
let cleared = null;

// A page outlives its session. Returns whether its tenant is signed in, and takes that session's key.
async function signedIn(form) {
  const reply = await fetch("/session");
  if (!reply.ok) return true; // the form's own answer will say what is wrong
  const session = reply.redirected ? {} : await reply.json();
  if (session.tenant !== document.body.dataset.tenant) return false;
  form.elements.form_key.value = session.formKey;
  return true;
}

// The service never sends a secret back, so a form that holds any stays, and shows only the outcome.
async function sendInPlace(form, submitter) {
  const body = new URLSearchParams(new FormData(form, submitter));
  const reply = await fetch(form.action, { method: "POST", body, cache: "no-store" });
  if (reply.redirected) return location.assign(reply.url);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const outcome = page.getElementById("outcome");
  if (!outcome) return send(form, submitter);
  for (const control of form.querySelectorAll("[id][name]")) {
    control.ariaInvalid = page.getElementById(control.id)?.ariaInvalid ?? null;
  }
  document.getElementById("outcome").replaceWith(outcome);
  outcome.querySelector("button").focus();
  form.ariaBusy = null;
}

function send(form, submitter) {
  cleared = form;
  form.requestSubmit(submitter);
  cleared = null;
}

addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (form === cleared || !form.matches('[method="post"]:not([data-unguarded])')) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  try {
    ended.hidden = await signedIn(form);
    if (!ended.hidden) form.ariaBusy = null;
    else if ("stays" in form.dataset) await sendInPlace(form, submitter);
    else send(form, submitter);
  } catch {
    form.ariaBusy = null;
    document.getElementById("stale").textContent = "The service did not answer. Try again.";
  }
});

// Back may bring the page as it was left, and Stop leaves it so.
function release() {
  for (const form of document.forms) form.ariaBusy = null;
}
addEventListener("pageshow", release);
window.navigation?.addEventListener("navigateerror", release);
