// A service with no dependencies. A job's script selects the faults, and GET /TAG lists the requests for a tag.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { gzipSync } from "node:zlib";

const requestsByTag = {};
const resultsByKey = {};

const server = createServer(async (request, response) => {
  const respond = (status, body, headers) => response.writeHead(status, headers).end(JSON.stringify(body));
  if (request.method === "GET") return respond(200, requestsByTag[request.url.slice(1)] ?? []);
  const job = await json(request);
  if (job.kind === "recibo.turn") return respond(200, { choice: job.options.at(-1) });
  const requests = (requestsByTag[job.tag] ??= []);
  const step = job.script[requests.length];
  const key = request.headers["idempotency-key"];
  requests.push({ url: request.url, headers: request.headers, job });
  const apply = () => (resultsByKey[key] ??= { tag: job.tag, serial: requests.length });

  if (typeof step === "number") {
    const echo = `No ${request.url} for ${request.headers.authorization} or ${request.headers["x-key"]}`;
    return respond(step, step === 204 ? undefined : { echo }, { location: "/elsewhere" });
  }
  if (step === "null") return respond(200, null);
  if (request.url.startsWith("/find")) return resultsByKey[key] ? respond(200, resultsByKey[key]) : respond(204);
  switch (step) {
    case "busy":
      return respond(429, "Later.", { "retry-after": "30" });
    case "drop":
      apply();
      return request.socket.destroy();
    case "cut":
      return response.writeHead(200, { "content-length": 100 }).write("{", () => request.socket.destroy());
    case "hang":
      return;
    case "drip": {
      const timer = setInterval(() => response.write(" "), 50);
      return response.on("close", () => clearInterval(timer));
    }
    case "flood": {
      const writeChunk = () => response.write(Buffer.alloc(1 << 20, " "));
      return response.on("drain", writeChunk), writeChunk();
    }
    case "gzip":
      return response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(JSON.stringify(apply())));
    case "html":
      return response.end("<html>");
    case "missing-field":
      return respond(200, { tag: job.tag });
    default:
      return respond(200, apply());
  }
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
