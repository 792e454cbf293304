// The API's responses, as far as the page reads them. Used only for type checking.

type Point = [number, number];
/** World x and z in metres, and the heading in radians from z towards x. */
type GroundPose = [number | null, number | null, number | null];
type DisplayUnit = [symbol: string, factor: number];

interface Site {
  name: string;
  live: boolean;
  token: boolean;
  read_only: boolean;
  blur_people: boolean;
  time_zone: string;
  time_zone_assumed: boolean;
  true_time: boolean;
  has_log: boolean;
  has_fixed_camera: boolean;
  span_s: number;
  recount: string | null;
  is_recount_stale: boolean;
  units: { length: DisplayUnit; speed: DisplayUnit };
  cameras: string[];
  types: Record<string, string>;
  zones: string[];
  classes: string[];
  subclasses: string[];
  assignable_classes: string[];
  colors: string[];
}

interface PageContext {
  site: Site;
  signal: AbortSignal;
  params: Record<string, string>;
}

interface LogEvent {
  id: number;
  stream: string;
  camera: string;
  type: string;
  time: string | null;
  time_s: number;
  level: string;
  track: number | null;
  other_track: number | null;
  class: string;
  subclass: string;
  zone: string;
  direction: string;
  review?: string;
  measurements: Record<string, number>;
  snapshot_url: string | null;
  clip_url: string | null;
  clip_offset_s: number | null;
  text: { title: string; elapsed: string; where: string; measures: [string, string][] };
}

interface TrackedObject {
  id: number;
  class: string;
  box: number[];
  pose: GroundPose;
  size_m: [number | null, number | null];
}

interface TrackSample {
  time_s: number;
  size: Point;
  pose: GroundPose;
  turned: boolean;
  objects: TrackedObject[];
}

interface RuleShape {
  name: string;
  image: Point[] | null;
  ground: Point[] | null;
  directions: [string, string] | null;
}

interface PlaybackWindow {
  samples: TrackSample[];
  events: LogEvent[];
  shapes: RuleShape[];
  driving: boolean;
}

interface TimelineMark {
  time_s: number;
  title: string;
  level: string;
  count: number;
  track: number | null;
}

/** A video file that covers `startS` to `endS` of a stream. */
interface VideoPart {
  url: string;
  startS: number;
  endS: number;
}

interface CountRow {
  camera: string;
  start: string | null;
  start_s: number;
  type: string;
  zone: string;
  direction: string;
  class: string;
  subclass: string;
  count: number | null;
  observed: number;
}

interface Shape {
  kind: "line" | "zone" | "point" | "length";
  name: string;
  points: Point[];
  // biome-ignore lint/suspicious/noExplicitAny: options are passed through as the configuration has them
  options: Record<string, any>;
  allowed?: number | null;
}
