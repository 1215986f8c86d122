// The JavaScript equivalents of the graphs in flows.py.
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import { tool } from "@langchain/core/tools";
import { Annotation, interrupt, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { z } from "zod";

const Log = Annotation.Root({ log: Annotation({ reducer: (left, right) => left.concat(right), default: () => [] }) });

class TokenModel extends BaseChatModel {
  _llmType() {
    return "tokens";
  }

  async *_streamResponseChunks(_messages, _options, runManager) {
    for (const text of "abc") {
      const chunk = new ChatGenerationChunk({ text, message: new AIMessageChunk(text) });
      yield chunk;
      await runManager?.handleLLMNewToken(text, undefined, undefined, undefined, undefined, { chunk });
    }
  }
}

function buildSequence(stateType, nodes) {
  const builder = new StateGraph(stateType);
  let previousName = START;
  for (const [name, node] of Object.entries(nodes)) {
    builder.addNode(name, node, node.builder ? { subgraphs: [node] } : {}).addEdge(previousName, name);
    previousName = name;
  }
  return builder.addEdge(previousName, "__end__").compile();
}

function writeProgress(_state, config) {
  config.writer?.({ progress: 1 });
  return { log: ["first"] };
}

function raiseError() {
  throw new TypeError("no stock");
}

const double = tool(({ number }) => String(2 * number), {
  name: "double",
  description: "Return twice the number.",
  schema: z.object({ number: z.number() }),
});
const toolCall = { id: "call-1", name: "double", args: { number: 4 }, type: "tool_call" };

export const steps = buildSequence(Log, { first: writeProgress, second: () => ({ log: ["second"] }) });
export const nested = buildSequence(Log, { inner: buildSequence(Log, { first: writeProgress }) });
export const question = buildSequence(Log, { first: writeProgress, ask: () => ({ log: [interrupt("sure?")] }) });
export const subquestion = buildSequence(Log, {
  inner: buildSequence(Log, { ask: () => ({ log: [interrupt("sure?")] }) }),
});
export const failing = buildSequence(Log, { first: writeProgress, fail: raiseError });
export const configured = buildSequence(Log, {
  read: (_state, config) => ({ log: [config.configurable.tone, config.configurable.graph_id] }),
});
export const chat = buildSequence(MessagesAnnotation, {
  model: async (state) => ({ messages: [await new TokenModel({}).invoke(state.messages)] }),
});
export const tools = buildSequence(MessagesAnnotation, {
  request: () => ({ messages: [new AIMessage({ content: "", tool_calls: [toolCall] })] }),
  execute: new ToolNode([double]),
});
