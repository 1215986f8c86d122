// OpenID Connect's authorization code flow with PKCE, for a public client.

const base64url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes)))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

export const randomText = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

const here = () => location.origin + location.pathname;

/** Null unless the API is set up for it. */
export const oidcSettings = () =>
  fetch("console/sign-in.json")
    .then((response) => (response.ok ? response.json() : Promise.reject()))
    .catch(() => Promise.reject(createStatusError(0, "The API can't be reached.")));

const createStatusError = (status, message) => Object.assign(new Error(message), { status });

async function askIssuer(url, options) {
  const unreachable = () => {
    throw createStatusError(
      0,
      `${url} can't be read. It must be on the issuer's origin, and allow requests from ${location.origin}.`,
    );
  };
  const response = await fetch(url, options).catch(unreachable);
  const answer = await response.json().catch(unreachable);
  if (!response.ok)
    throw createStatusError(
      response.status,
      `The issuer refused: ${answer.error_description ?? answer.error ?? response.status}`,
    );
  return answer;
}

const discover = ({ issuer }) => askIssuer(`${issuer.replace(/\/$/, "")}/.well-known/openid-configuration`);

export async function beginSignIn(settings) {
  if (!isSecureContext) throw new Error("Single sign-on needs the console to be served over https.");
  const url = new URL((await discover(settings)).authorization_endpoint);
  if (!/^https?:$/.test(url.protocol)) throw new Error("The issuer's authorization endpoint is no web address.");
  const attempt = { state: randomText(), verifier: randomText(), page: location.hash };
  sessionStorage.setItem("sign-in", JSON.stringify(attempt));
  const asked = {
    response_type: "code",
    client_id: settings.client_id,
    redirect_uri: here(),
    scope: settings.scope,
    audience: settings.audience,
    state: attempt.state,
    code_challenge: base64url(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(attempt.verifier))),
    code_challenge_method: "S256",
  };
  for (const [name, value] of Object.entries(asked)) url.searchParams.set(name, value);
  location.assign(url);
}

/** The tokens, if the issuer has just sent the browser back. */
export async function finishSignIn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("code") && !answer.has("error")) return null;
  const attempt = JSON.parse(sessionStorage.getItem("sign-in"));
  sessionStorage.removeItem("sign-in");
  history.replaceState(null, "", here() + (attempt?.page ?? ""));
  if (!attempt || answer.get("state") !== attempt.state)
    throw new Error("That sign-in didn't start in this tab. Try again.");
  if (answer.has("error"))
    throw new Error(`The issuer refused: ${answer.get("error_description") ?? answer.get("error")}`);
  const code = answer.get("code");
  return exchange({ grant_type: "authorization_code", code, redirect_uri: here(), code_verifier: attempt.verifier });
}

export const renew = ({ refresh }) => exchange({ grant_type: "refresh_token", refresh_token: refresh });

async function exchange(grant) {
  const settings = await oidcSettings();
  const body = new URLSearchParams({ ...grant, client_id: settings.client_id });
  const given = await askIssuer((await discover(settings)).token_endpoint, { method: "POST", body });
  // Some issuers' access tokens are opaque, or for another audience. The API checks whichever it gets.
  const token = [given.access_token, given.id_token].find((each) => audiences(each).includes(settings.audience));
  if (!token) throw new Error(`The issuer gave no JWT for the audience '${settings.audience}'.`);
  return { token, refresh: given.refresh_token ?? grant.refresh_token };
}

function audiences(token) {
  try {
    return [JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"))).aud].flat();
  } catch {
    return [];
  }
}
