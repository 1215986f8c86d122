// Asks for the API's URL and a token, which the tab keeps in its session storage, and then shows the chat.
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { Chat } from "./chat.jsx";

const CONNECTION_KEY = "connection";

function App() {
  const [connection, setConnection] = useState(() => JSON.parse(sessionStorage.getItem(CONNECTION_KEY)));

  function saveConnection(formData) {
    const fields = formData && Object.fromEntries(formData);
    sessionStorage.setItem(CONNECTION_KEY, JSON.stringify(fields));
    setConnection(fields);
  }

  return (
    <>
      <header>
        <h1>Payment chat</h1>
        {connection && (
          <>
            <a href="/">New thread</a>
            <button type="button" onClick={() => saveConnection(null)}>
              Disconnect
            </button>
          </>
        )}
      </header>
      {connection ? (
        <Chat apiUrl={connection.apiUrl} token={connection.token} />
      ) : (
        <form className="card" action={saveConnection}>
          <label>
            API URL <input name="apiUrl" type="url" placeholder="http://127.0.0.1:PORT" required />
          </label>
          <label>
            Token <input name="token" type="password" required />
          </label>
          <button type="submit">Connect</button>
        </form>
      )}
    </>
  );
}

createRoot(document.querySelector("main")).render(<App />);
