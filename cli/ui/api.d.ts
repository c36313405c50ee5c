// The fields of the HTTP API that the page reads. shared/api describes them.

type Time = string;
type Status = "queued" | "preparing" | "active" | "expired" | "cancelled" | "failed";
type JobState = "queued" | "running" | "succeeded" | "failed" | "timed_out" | "cancelled";

interface Note {
  code: string;
  message: string;
}
interface Whoami {
  owner: string;
  user_id: string;
  is_admin: boolean;
  warnings: Note[];
}
interface Limits {
  teams: string[];
  longest_lease_hours: number;
}
interface Shape {
  gpu_type: string;
  gpu_count: number;
  nodes?: number;
}
interface Activity {
  sampled_at: Time;
  gpu_percent: number | null;
  idle_seconds: number;
  reclaim_at: Time | null;
}
interface Alternative {
  duration_hours: number | null;
  gpu_count: number | null;
  nodes: number | null;
  message: string;
}
interface Waiting {
  position: number;
  reason: Note;
  estimated_start: Time | null;
  likely_start: Time | null;
  alternatives: Alternative[];
}

interface Reservation extends Shape {
  reservation_id: string;
  name: string | null;
  user_id: string;
  is_yours: boolean;
  guests: string[];
  status: Status;
  nodes: number;
  duration_hours: number;
  disk_name: string | null;
  team: string | null;
  start_at: Time | null;
  job_id: string | null;
  hosts: { host: string; efa_devices: number }[];
  lost_nodes: number[];
  created_at: Time;
  started_at: Time | null;
  expires_at: Time | null;
  ended_at: Time | null;
  waiting: Waiting | null;
  price_per_hour: number | null;
  activity: Activity | null;
  kept_until: Time | null;
  details: Details | null;
}

interface Details {
  progress: Note | null;
  reason: Note | null;
  warnings: Note[];
  efa_verdict: Note | null;
  image: string | null;
  connection: object | null;
  history: (Note & { at: Time })[];
}

interface Availability {
  duration_hours: number;
  types: Offer[];
}

interface Offer {
  gpu_type: string;
  hosts: number;
  total: number;
  free: number;
  sizes: { gpu_count: number; nodes: number; waiting: Waiting | null }[];
}

interface Host {
  name: string;
  gpu_type: string;
  instance_type: string;
  zone: string;
  gpus: number;
  foreign_gpus: number;
  efa_devices: number;
  closed: Note | null;
  opens_at: Time | null;
  windows: HostWindow[];
  bookings: Booking[];
  omitted_bookings: number;
}

interface HostWindow {
  from: Time;
  until: Time | null;
  reason: Note;
}

interface Booking extends Shape {
  reservation_id: string;
  name: string | null;
  user_id: string;
  is_yours: boolean;
  status: Status;
  from: Time;
  until: Time;
  is_fixed: boolean;
  activity: Activity | null;
}

interface Job extends Shape {
  job_id: string;
  name: string | null;
  state: JobState;
  command: string;
  exit_status: number | null;
  reason: Note | null;
  obstacle: Note | null;
  is_stopping: boolean;
  nodes: number;
  array: string | null;
  tasks: Record<JobState, number>;
  created_at: Time;
  started_at: Time | null;
  ended_at: Time | null;
  warnings: Note[];
  tries: Try[];
}

interface Try {
  task: number;
  number: number;
  reservation_id: string;
  state: JobState;
  exit_status: number | null;
  reason: Note | null;
  warning: Note | null;
  started_at: Time | null;
  ended_at: Time | null;
}

interface Disk {
  disk_name: string;
  status: string;
  size_gib: number;
  zone: string | null;
  held_by: string | null;
  last_used_at: Time | null;
  erased_at: Time | null;
}

interface UsageRow {
  user_id: string;
  owner: string;
  team: string | null;
  gpu_type: string;
  gpu_hours: number;
  busy_gpu_hours: number;
  cost: number | null;
  unpriced_node_hours: number;
}

interface FleetRow {
  gpu_type: string;
  gpu_hours: number;
  held_gpu_hours: number;
  cost: number | null;
  held_cost: number;
}
interface Usage {
  since: Time;
  rows: UsageRow[];
  fleet: FleetRow[];
  fleet_since: Time | null;
  next_cursor: string | null;
}
interface Notice {
  reservation_id: string | null;
  job_id: string | null;
  id: string;
  message: string;
  name: string | null;
}

// The page's own.

type Child = Node | string | null | undefined | false | Child[];
type Query = Record<string, string | number | boolean | null | undefined>;

/** Times in milliseconds since 1970. `until` may be Infinity. */
interface Span {
  from: number;
  until: number;
}

interface View {
  element: HTMLElement;
  /** Fetches what it shows, and draws it. */
  load(): Promise<void>;
  /** Draws again, after a change to the link's parameters. */
  draw?(): void;
  resize?(): void;
  /** How long until it should load again. */
  seconds(): number;
}
