// assign ADDRESS PRESET HEIGHTxWIDTH... < LABELS
//
// Reads "image class cx cy w h" for each label, and prints each positive:
// level b a gj gi tcls src tbox[4] anch[2]
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	pb "example/labelassignv1"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: assign ADDRESS PRESET HEIGHTxWIDTH... < LABELS")
	}
	request := &pb.AssignRequest{Layout: &pb.Layout{Model: &pb.Layout_Preset{Preset: os.Args[2]}}}
	for _, grid := range os.Args[3:] {
		size := &pb.Size{}
		if _, err := fmt.Sscanf(grid, "%dx%d", &size.Height, &size.Width); err != nil {
			log.Fatalf("%s is not HEIGHTxWIDTH", grid)
		}
		request.Layout.Shapes = append(request.Layout.Shapes, size)
	}
	words := bufio.NewScanner(os.Stdin)
	for words.Split(bufio.ScanWords); words.Scan(); {
		value, err := strconv.ParseFloat(words.Text(), 32)
		if err != nil {
			log.Fatal("the labels hold something that is not a number")
		}
		request.Targets = append(request.Targets, float32(value))
	}

	connection, err := grpc.Dial(os.Args[1], grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if token := os.Getenv("LABELASSIGN_TOKEN"); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	limit := grpc.MaxCallRecvMsgSize(513 << 20) // the default holds about 87,000 positives
	reply, err := pb.NewAssignServiceClient(connection).Assign(ctx, request, limit)
	if err != nil {
		log.Fatal(err)
	}

	out := bufio.NewWriter(os.Stdout)
	defer out.Flush()
	i := 0 // each array holds level 0's rows, then level 1's, and so on
	for level, count := range reply.PositiveCounts {
		for end := i + int(count); i < end; i++ {
			tbox, anch := reply.Tbox[4*i:], reply.Anch[2*i:]
			fmt.Fprintln(out, level, reply.B[i], reply.A[i], reply.Gj[i], reply.Gi[i],
				reply.Tcls[i], reply.Src[i], tbox[0], tbox[1], tbox[2], tbox[3], anch[0], anch[1])
		}
	}
}
