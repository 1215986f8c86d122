// Starts the reference server on a free loopback port, and writes its address to the file `address`.
import { renameSync, writeFileSync } from "node:fs";
import { startServer } from "@langchain/langgraph-api/server";
import * as exportedGraphs from "./graphs.mjs";

const graphs = Object.fromEntries(Object.keys(exportedGraphs).map((name) => [name, `./graphs.mjs:${name}`]));
const { host } = await startServer({ host: "127.0.0.1", port: 0, nWorkers: 16, cwd: process.cwd(), graphs });
writeFileSync("address.tmp", host);
renameSync("address.tmp", "address");
