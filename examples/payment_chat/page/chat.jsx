// The chat, on LangGraph's `useStream`.
import { useStream } from "@langchain/langgraph-sdk/react";
import { useState } from "react";

export function Chat({ apiUrl, token }) {
  const [threadId, setThreadId] = useState(() => new URLSearchParams(location.search).get("thread"));
  const stream = useStream({
    apiUrl,
    apiKey: token,
    assistantId: "assistant",
    threadId,
    onThreadId(id) {
      history.replaceState(null, "", `?thread=${id}`);
      setThreadId(id);
    },
    // The history has the branches, and each approval and each turn adds several checkpoints to it.
    fetchStateHistory: { limit: 200 },
    reconnectOnMount: true,
  });

  function sendMessage(formData) {
    stream.submit({ messages: [{ type: "human", content: formData.get("text") }] });
  }

  return (
    <>
      <ol aria-label="Messages" aria-busy={stream.isLoading}>
        {stream.messages.map((message) => (
          <Message key={message.id} stream={stream} message={message} />
        ))}
      </ol>
      {!stream.isLoading && stream.interrupt?.value && <Approval stream={stream} interrupt={stream.interrupt} />}
      {stream.error && <p role="alert">{stream.error.message ?? String(stream.error)}</p>}
      <form className="row" action={sendMessage}>
        <input name="text" aria-label="Message" placeholder="Pay 120 to Acme" autoComplete="off" required />
        <button type="submit" disabled={stream.isLoading}>
          Send
        </button>
      </form>
    </>
  );
}

function Message({ stream, message }) {
  const [isEditing, setIsEditing] = useState(false);
  const metadata = stream.getMessagesMetadata(message);
  // A run from the checkpoint before a message starts a branch, which replaces that message.
  const checkpoint = metadata?.firstSeenState?.parent_checkpoint;
  // Recibo adds a message that tells the model about each effect that a branch omits.
  const type = message.response_metadata?.recibo_reported_calls ? "notice" : message.type;
  const canBranch = checkpoint && !stream.isLoading;

  function saveEdit(formData) {
    setIsEditing(false);
    stream.submit({ messages: [{ type: "human", content: formData.get("text") }] }, { checkpoint });
  }

  if (isEditing) {
    return (
      <li className={type}>
        <form className="row" action={saveEdit}>
          <input name="text" aria-label="Edited message" defaultValue={message.content} required />
          <button type="submit">Save</button>
        </form>
      </li>
    );
  }
  return (
    <li className={type}>
      <p>{message.content}</p>
      {canBranch && (
        <div className="row actions">
          <BranchSelector stream={stream} branch={metadata.branch} branches={metadata.branchOptions ?? []} />
          {type === "human" && (
            <button type="button" onClick={() => setIsEditing(true)}>
              Edit
            </button>
          )}
          {type === "ai" && (
            <button type="button" onClick={() => stream.submit(undefined, { checkpoint })}>
              Regenerate
            </button>
          )}
        </div>
      )}
    </li>
  );
}

function BranchSelector({ stream, branch, branches }) {
  if (branches.length < 2) return null;
  return (
    <select aria-label="Branch" value={branch} onChange={(event) => stream.setBranch(event.target.value)}>
      {branches.map((option, index) => (
        <option key={option} value={option}>
          Version {index + 1} of {branches.length}
        </option>
      ))}
    </select>
  );
}

function Approval({ stream, interrupt }) {
  const [{ args, description }] = interrupt.value.action_requests;

  // The interrupt's id binds the decision to the input that this card shows.
  function sendDecision(type) {
    stream.submit(undefined, { command: { resume: { [interrupt.id]: { decisions: [{ type }] } } } });
  }

  return (
    <section className="card" aria-label="Approval">
      <h2>
        Pay {args.amount} euros to {args.payee}?
      </h2>
      <p>{description}</p>
      <div className="row">
        <button type="button" className="primary" onClick={() => sendDecision("approve")}>
          Approve
        </button>
        <button type="button" onClick={() => sendDecision("reject")}>
          Reject
        </button>
      </div>
    </section>
  );
}
