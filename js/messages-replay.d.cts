type Json = Record<string, any>;

export type Level = "rejected" | "harmful" | "advice";

/** Text, a call to one of the client's tools, or any block as the API writes it. */
export type Block = string | { name: string; input?: Json; from_code?: boolean } | ({ type: string } & Json);

/** A part of the text, or a pattern. Python matches it, and reads most of a RegExp as JavaScript does. */
export type Wanted = string | RegExp | { pattern: string };

export type FaultType =
  | "rate_limited"
  | "overloaded"
  | "server_error"
  | "dropped_connection"
  | "delay"
  | "stream_error"
  | "cut_stream"
  | "max_tokens_mid_call"
  | "unknown_tool"
  | "invalid_input"
  | "refusal"
  | "thread_lost"
  | "thread_unsupported"
  | "container_expired"
  | "response"
  | "error"
  | "stalled_stream"
  | "paced_stream"
  | "split_stream"
  | "connection_reset";

export interface Fault {
  type: FaultType;
  times?: number;
  seconds?: number;
  tool?: string;
  input?: Json;
  response?: Json;
  stream?: Json;
  retry_after?: number;
  status?: number;
  message?: string;
  error_type?: string;
  error_code?: string;
}

/** Which conversations a turn, and the turns that continue it, are for. All the parts must hold. */
export interface When {
  system?: Wanted;
  /** The conversation's opening prompt. */
  text?: Wanted;
  tool?: Wanted;
  model?: Wanted;
  /** No such conversation has to come. */
  optional?: boolean;
  /** Every such conversation gets this script. */
  repeat?: boolean;
}

/** The request or the response of an `HttpTurn`. It has at most one kind of body. */
export interface HttpSide {
  status?: number;
  headers?: Record<string, string>;
  json?: unknown;
  json_lines?: unknown[];
  events?: Json[];
  text?: string;
  base64?: string;
}

/** An exchange with another endpoint of the API. It is played by its method and path, in order. */
export interface HttpTurn {
  /** Such as `GET /v1/skills`. */
  http: string;
  response: HttpSide;
  request?: HttpSide;
  at?: number;
  api_version?: string | null;
  betas?: string[];
}

/** As in a cassette file. */
export type Turn = MessageTurn | HttpTurn;

/** One request to the Messages API, and its answer. */
export interface MessageTurn {
  response?: string | Block[] | ({ content: string | Block[]; stop_reason?: string } & Json);
  /** Played, in order, before the response. */
  faults?: (FaultType | Fault)[];
  when?: When;
  /** Python that the model writes. It runs in the sandbox of a server that has `--run-code`. */
  code?: string;
  error?: { status: number; message?: string; body?: unknown; headers?: Record<string, string | number | boolean> };
  /** This turn starts a conversation, although the turn before is waiting for results. */
  opens?: boolean;
  /** The number, from 1, of the turn whose response this request sends back. */
  continues?: number;
  request?: Json;
  results?: (string | { content: unknown; is_error?: boolean } | null)[];
  keep?: number;
  unset?: string[];
  at?: number;
  /** How many of the requests after this one came before its answer ended. */
  overlaps?: number;
  endpoint?: "messages" | "count_tokens";
  input_tokens?: number;
  extra?: Json;
  stream?: Json;
  api_version?: string | null;
  betas?: string[];
}

export interface FakeOptions {
  /** A path in the server's working directory, a name in its `cassettes` folder, or a bundled name. */
  cassette?: string;
  /** They follow the cassette's turns, if there is one. */
  turns?: Turn[];
  /** It also answers the server's bare URL, for a service that is started once. */
  default?: boolean;
  /** Its clock starts at the cassette's `recorded_at`. */
  freeze?: boolean;
  match?: "loose" | "structure" | "exact";
  ignore?: string | string[];
  levels?: Record<string, Level | "ignore">;
  /** Rules that must trip, and then fail nothing. */
  expect?: string | string[];
  ignore_drift?: string | string[];
  max_requests?: number;
  simulate_usage?: boolean;
  run_code?: boolean;
  models?: Record<string, Json>;
}

export interface ToolResult {
  tool_use_id: string;
  /** Of the call that it answers. */
  name: string;
  input: Json;
  content: unknown;
  text: string;
  is_error: boolean;
}

export interface Request {
  /** Counts from 1, as a finding's `request` does. */
  number: number;
  endpoint: string;
  body: Json;
  /** The text of the last turn. */
  text: string;
  status: number | null;
  response: Json | null;
  tool_results: ToolResult[];
}

export interface Finding {
  rule: string;
  level: Level;
  message: string;
  help: string;
  path: string;
  request: number | null;
  notes: string[];
  file: string | null;
  line: number | null;
}

export interface Verdict {
  passed: boolean;
  checked: { files: number; requests: number };
  skipped: { files: number; requests: number };
  findings: Finding[];
  errors: { file: string; line: number | null; message: string }[];
  /** For people: why it failed, or else any advice. */
  text: string;
}

export interface Ending {
  /** The test has failed already, so turns that were never played are not reported. */
  cutShort?: boolean;
}

export interface Fake {
  id: string;
  /** The base URL for a client. */
  url: string;
  recorded_at: string | null;
  append(...turns: Turn[]): Promise<void>;
  requests(): Promise<Request[]>;
  findings(): Promise<Finding[]>;
  /** Ends the fake, and rejects with a `FindingsError` unless it passed. */
  end(options?: Ending): Promise<Verdict>;
  /** Ends the fake, and gives the verdict whether or not it passed. */
  verdict(options?: Ending): Promise<Verdict>;
}

export interface Connection {
  /** By default, `MESSAGES_REPLAY_URL`, which `startServer` sets. */
  url?: string;
  /** By default, `MESSAGES_REPLAY_TOKEN`. */
  token?: string;
}

export interface ServerOptions {
  /** By default, `messages-replay`. It may have arguments, as in `["python", "-m", "messages_replay"]`. */
  command?: string | string[];
  /** Options of `messages-replay serve`. */
  args?: string[];
  /** The folder whose cassettes are served. */
  cwd?: string;
}

export interface Server {
  url: string;
  /** Rejects if a fake that no test ended has failed. */
  stop(): Promise<void>;
}

export class FindingsError extends Error {
  constructor(verdict: Verdict, options?: { cause?: unknown });
  readonly verdict: Verdict;
}

/** Starts `messages-replay serve` on a free port, and sets `MESSAGES_REPLAY_URL`. */
export function startServer(options?: ServerOptions): Promise<Server>;

/** The test has to end it. */
export function createFake(options?: FakeOptions, connection?: Connection): Promise<Fake>;

/** Runs `body` with a new fake and then ends it. A failing finding rejects, whatever the client caught. */
export function withFake<Result>(
  options: FakeOptions,
  body: (fake: Fake) => Result | Promise<Result>,
  connection?: Connection,
): Promise<Result>;
