// A real OpenID Connect provider on loopback. Anyone signs in under any name, and is in the group of that name.
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const provider = new Provider(issuer, {
  clients: [{ client_id: "tracekeep", client_secret: "a:b+c", redirect_uris: [`${process.argv[2]}/ui/oidc/callback`] }],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.org`, email_verified: true, groups: [sub] }),
  }),
});
server.on("request", provider.callback());
console.log(`issuer=${issuer}`);
