merchant: {id: m-1057, name: Padaria Aurora, currency: EUR}
transactions:
  - {id: t-2001, at: "2026-11-02T08:10:00Z", kind: sale, amount: "18.40"}
  - {id: t-2002, at: "2026-11-05T09:35:00Z", kind: sale, amount: "42.00"}
  - {id: t-2003, at: "2026-11-09T08:55:00Z", kind: sale, amount: "27.60"}
  - {id: t-2004, at: "2026-11-09T09:20:00Z", kind: sale, amount: "12.80"}
  - {id: t-2005, at: "2026-11-16T10:05:00Z", kind: sale, amount: "96.00"}
  - {id: t-2006, at: "2026-11-17T15:45:00Z", kind: refund, amount: "12.80"}
  - {id: t-2007, at: "2026-11-24T08:30:00Z", kind: sale, amount: "33.20"}
