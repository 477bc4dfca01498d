// The parts of the API's documents that the pages read. core/api/report defines and explains them.

declare namespace Doc {
  interface Session {
    name: string;
    role: string;
    expires?: string;
    calls: string[];
    verbs?: string[];
    node_verbs?: string[];
  }

  interface Status {
    cluster: string;
    frozen?: boolean;
    agent: Agent;
    pair?: { state: string; nodes: string[]; away?: string[] };
    nodes: Node[];
    services: Service[];
  }

  interface Agent {
    node: string;
    halted?: boolean;
    trouble?: string;
    partner_trouble?: string;
    view_age_seconds: number | null;
  }

  interface Node {
    name: string;
    state: string;
    frozen?: boolean;
    drained?: boolean;
    witness?: boolean;
    revoked?: boolean;
    outdated?: boolean;
    epoch?: number;
    address?: string;
    version?: string;
    lease?: string;
    watchdog?: string;
    labels?: Record<string, string>;
    departure?: { reason: string; proof?: string; fence_error?: string };
    fence_devices?: { name: string; level: number; agent?: string; fabric?: boolean }[];
    failing_fence_checks?: { device: string; from: string; error?: string }[];
    last_reset?: string;
    probes?: { name: string; state: string; reason?: string }[];
  }

  interface Summary {
    name: string;
    status: string;
    running_on: string[];
    failures?: { node: string; count: number; ruled_out?: boolean }[];
  }

  interface Service extends Summary {
    app?: string;
    revision: number;
    frozen?: boolean;
    stopped?: boolean;
    deleting?: boolean;
    failed?: string;
    refrozen?: string;
    unreadable?: string;
    stopped_resources?: string[];
    actions?: { node: string; kind: string; resource?: string; began: string; remedy: string; hint?: string }[];
    request?: { kind: string; to?: string; by?: string };
    errand?: { kind: string; nodes: string[] };
    wait?: { reason?: string; remedy?: string; stuck?: boolean };
    instances: Instance[];
  }

  interface Instance {
    node: string;
    status: string;
    phase?: string;
    holds?: boolean;
    fencing_token?: number;
    error?: string;
    unfit?: string;
    obstacle?: string;
    last_failure?: string;
    resources?: Resource[];
    runs?: { resource: string; began?: string; running?: boolean; error?: string }[];
    copies?: { resource: string; state: string; detail?: string; version?: { time?: string }; set_aside?: string[] }[];
    compliance?: { modules?: { module: string; status: string; detail?: string }[] };
    replicas?: Replica[];
  }

  interface Resource {
    id: string;
    type: string;
    status: string;
    detail?: string;
    optional?: boolean;
  }

  interface Replica {
    resource: string;
    replication: string;
    role: string;
    state?: string;
    detail?: string;
    following?: string;
    confirms?: boolean;
    healthy?: boolean;
    lag_bytes?: number;
    lag?: string;
    alone?: boolean;
    set_aside?: string[];
    restart_pending?: boolean;
  }

  interface Explanation {
    why: string;
    nodes: { node: string; rank: number; rule?: string; reason: string; remedy?: string; holds?: boolean }[] | null;
  }

  interface Simulation {
    steps: { round: number; kind: string; service?: string; node: string; reason: string }[];
    unmet: { service: string; down: boolean; reason: string; remedy?: string }[];
    refusals?: { service: string; reason: string }[];
    services: Summary[];
    notes?: string[];
  }

  interface Finding {
    severity: string;
    check: string;
    node?: string;
    service?: string;
    message: string;
    fix: string;
  }

  interface Event {
    time: string;
    node: string;
    service?: string;
    resource?: string;
    kind: string;
    message: string;
    took?: string;
    by?: string;
  }

  interface Span {
    service: string;
    node: string;
    phase: string;
    from?: string;
    to?: string;
    reason?: string;
  }

  interface Ownership {
    spans: Span[];
    events: Event[];
  }

  interface LogLine {
    node: string;
    resource?: string;
    text?: string;
    event?: Event;
    error?: string;
  }

  interface Revisions {
    revisions: { revision: number; applied_by?: string; applied_at?: string }[];
  }

  interface Result {
    state: string;
    message?: string;
    remedy?: string;
    operation?: number;
    kills?: Event[];
  }

  interface Operation extends Result {
    id: number;
    command: string;
    by?: string;
    began?: string;
  }
}

/** How something stands. Each tone has a shape and a colour, and is always shown with a word. */
type Tone = "good" | "warn" | "bad" | "busy" | "idle" | "unknown";

interface State {
  tone: Tone;
  word: string;
}

/** Something that an operator should know, perhaps with the command that would help. */
interface Note {
  tone: Tone;
  text: string;
  remedy?: string;
}
