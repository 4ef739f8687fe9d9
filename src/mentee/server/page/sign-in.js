// Asking for a token: on a screen of its own at first, and over the work in hand when it has expired.

import { hasToken, setToken } from "./api.js";
import { card, field, h, problem } from "./dom.js";

const REFUSED = "That token does not open this page. Paste it without quotes, or ask whoever runs the server for one.";

export function signInCard(then, complaint = REFUSED) {
  const token = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  function submit() {
    setToken(token.value.trim());
    return then();
  }
  const form = h("form", { onsubmit: submit }, field("Token", token), h("button.main", {}, "Sign in"));
  return card("Sign in", hasToken() && problem(complaint), form);
}

let asking = null;

/** All the requests that were refused wait for one answer. */
export function signInAgain() {
  return (asking ??= new Promise((resolve) => {
    function end(isSignedIn) {
      dialog.remove();
      asking = null;
      resolve(isSignedIn);
    }
    const form = signInCard(() => end(true), "Your token no longer opens this page. What you have typed is still there.");
    const dialog = h("dialog", { "aria-label": "Sign in", onclose: () => end(false) }, form);
    document.body.append(dialog);
    dialog.showModal();
  }));
}
