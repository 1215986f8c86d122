name: bench
flows:
  function: {graph: "function:review_and_charge"}
outboxes:
  shop: {url_env: SHOP_DATABASE_URL}
