id: calendar.book
title: Book a meeting
version: "1"
shape: both
acl: role_granted
raw_tool_names: true
requires: [calendar]

visitor_tools:
  - calendar_list_slots
  - {name: calendar_book, requires: ["calendar:events.insert"]}
  - {name: calendar_cancel, requires: ["calendar:events.delete"]}
  - {name: calendar_reschedule, requires: ["calendar:events.insert", "calendar:events.delete"]}
  - {name: send_confirmation, requires: ["mail:send"]}
owner_tools:
  - {name: calendar.list_slots, tool: owner_list_slots}
  - {name: bookings.list, tool: bookings_list}
  - {name: calendar.cancel_booking, tool: calendar_cancel_booking, requires: ["calendar:events.delete"]}

config:
  - key: working_hours_start
    label: Working hours start
    description: No meeting starts earlier, in the owner's time zone.
    type: time
    default: "09:00"
  - key: working_hours_end
    label: Working hours end
    description: No meeting ends later. A time at or before the start is on the next day.
    type: time
    default: "18:00"
  - key: allowed_weekdays
    label: Weekdays
    description: The days on which meetings may start.
    type: string_list
    choices: [mon, tue, wed, thu, fri, sat, sun]
    default: [mon, tue, wed, thu, fri]
  - key: min_lead_days
    label: Notice, in days
    description: A meeting starts at least this many times 24 hours after it is booked.
    type: int
    default: 2
    min: 0
    max: 365
  - key: max_lead_days
    label: Furthest ahead, in days
    description: A meeting starts at most this many times 24 hours after it is booked.
    type: int
    default: 7300
    min: 1
    max: 7300
  - key: buffer_min
    label: Buffer, in minutes
    description: Kept free before and after every event.
    type: int
    default: 15
    min: 0
    max: 240
role_config:
  - key: notify_owner
    label: Notify the owner
    description: Mail the owner when this role books, moves or cancels a meeting.
    type: bool
    default: false
code_config:
  - key: max_bookings
    label: Bookings allowed
    description: How many bookings the subject may hold. Unset or 0 means any number.
    type: int
    default: null
    min: 0

quota: {config_key: max_bookings, collection: bookings, subject_field: subject_id, tools: [calendar_book]}

# Only what a finished booking explains. A refusal says "booked" too.
claim_gate:
  tool: calendar_book
  tools: [calendar_reschedule]
  phrases:
    - i've booked
    - i have booked
    - i've just booked
    - i've successfully booked
    - i have successfully booked
    - i've rescheduled
    - i have rescheduled
    - i've scheduled your
    - i have scheduled your
    - you're booked for
    - you are booked for
    - you're all booked
    - your meeting is booked
    - your meeting is now booked
    - your meeting has been booked
    - your meeting has been rescheduled
    - your booking is confirmed
    - i've scheduled the meeting
    - i have scheduled the meeting
    - i've scheduled a meeting
    - i have scheduled a meeting
    - i've scheduled it
    - i have scheduled it
    - i've moved your meeting
    - i have moved your meeting
    - your meeting is scheduled
    - your meeting is now scheduled
    - your meeting has been scheduled
    - your meeting has been moved
    - this meeting is booked
    - this meeting is scheduled
    - this meeting has been booked
    - this meeting has been scheduled
    - the meeting is booked for
    - the meeting is scheduled for
    - the meeting is now booked
    - the meeting is now scheduled
    - the meeting has been booked
    - the meeting has been scheduled
    - the meeting has been rescheduled
    - your appointment is booked
    - your appointment is scheduled
    - your call is booked
    - your call is scheduled

transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, calendar.book]
  multiplex: true
  # With the grace after it, this must stay below the life of a claim (src/lock.rs).
  timeout_s: 45
  sandbox:
    host_ops:
      - capconfig.get
      - capstore.claim
      - capstore.delete
      - capstore.delete_by_id
      - capstore.insert
      - capstore.query_records
      - capstore.release
      - capstore.update
      - connector.invoke
      - owner.meta
