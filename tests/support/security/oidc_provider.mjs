// Runs the certified OpenID provider `oidc-provider` on loopback, with one user who is signed in without a form.
// The arguments are the package's entry point, the client id and the audience. The server prints its issuer URL, reads
// the client's redirect URI from standard input, and exits when standard input is closed.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";

const [entryPoint, clientId, audience] = process.argv.slice(2);
const RESOURCE = "urn:recibo";
const ACCOUNT_ID = "u-17";
const { default: Provider } = await import(entryPoint);

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const input = createInterface({ input: process.stdin }).on("close", () => process.exit());

function createProvider([redirectUri]) {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  return new Provider(issuer, {
    clients: [
      {
        client_id: clientId,
        token_endpoint_auth_method: "none",
        redirect_uris: [redirectUri],
        grant_types: ["authorization_code", "refresh_token"],
      },
    ],
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    cookies: { keys: [randomUUID()] },
    clientBasedCORS: (_context, origin) => origin === new URL(redirectUri).origin,
    issueRefreshToken: () => true,
    findAccount: (_context, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    extraTokenClaims: () => ({ roles: ["officer"], preferred_username: "Ana" }),
    // The package's own pages load a font from the internet.
    renderError(context, details) {
      context.body = details;
    },
    features: {
      devInteractions: { enabled: false },
      resourceIndicators: {
        defaultResource: () => RESOURCE,
        useGrantedResource: () => true,
        getResourceServerInfo: () => ({ scope: "", audience, accessTokenFormat: "jwt" }),
      },
    },
  });
}

async function finishInteraction(provider, request, response) {
  const grant = new provider.Grant({ accountId: ACCOUNT_ID, clientId });
  grant.addOIDCScope("openid profile");
  const result = { login: { accountId: ACCOUNT_ID }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const providerPromise = once(input, "line").then(createProvider);
server.on("request", async (request, response) => {
  const provider = await providerPromise;
  if (request.url.startsWith("/interaction/")) await finishInteraction(provider, request, response);
  else await provider.callback()(request, response);
});
console.log(issuer);
