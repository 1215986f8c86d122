// Runs AG-UI's own HttpAgent, which rejects a stream that breaks the protocol. Each line of standard input is one run,
// and each line of standard output is the agent's state after that run. NODE_PATH has the client's package.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { HttpAgent } = createRequire(import.meta.url)("@ag-ui/client");
const agentsById = new Map();

for await (const line of createInterface({ input: process.stdin })) {
  const { agentId, url, threadId, token, messages, state, parameters } = JSON.parse(line);
  const agent = agentsById.get(agentId) ?? new HttpAgent({ url, threadId });
  agentsById.set(agentId, agent);
  agent.headers = { Authorization: `Bearer ${token}` };
  agent.setMessages(messages);
  agent.setState(state);
  const events = [];
  let error = null;
  try {
    await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  } catch (cause) {
    error = cause.message;
  }
  console.log(JSON.stringify({ events, error, messages: agent.messages, state: agent.state }));
}
